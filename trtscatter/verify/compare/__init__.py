"""Decide whether the results of two runs agree."""

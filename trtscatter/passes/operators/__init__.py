"""Replacing operators that the target lacks or gets wrong."""

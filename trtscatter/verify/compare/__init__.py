"""Whether two runs agree."""

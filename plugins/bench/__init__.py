"""Checks and times the scatter kernels on a GPU: `python -m plugins.bench`."""

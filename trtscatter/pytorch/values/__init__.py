"""Tracing through Python's tests of values, which `torch.export` refuses."""

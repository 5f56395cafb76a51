"""Verification on the CPU: test inputs, the reference model, and the comparisons against it."""

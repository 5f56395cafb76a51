"""Parallel building blocks from standard layers: scan, sort, search, compact, segments.

Each takes `groups` independent rows as one tensor, serves every target, and accepts empty tensors.
"""

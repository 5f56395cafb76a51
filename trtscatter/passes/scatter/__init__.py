"""Rewrites of a site into what TensorRT takes and computes rightly."""

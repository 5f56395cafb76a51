"""TS1xx: what TensorRT refuses."""

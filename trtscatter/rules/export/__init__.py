"""TS6xx: running and translating a PyTorch module."""

"""TS2xx: index values."""

"""TS3xx: what builds and gives wrong values."""

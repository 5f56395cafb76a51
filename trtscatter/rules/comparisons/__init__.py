"""TS5xx: what a run of a model or an engine shows."""

"""TS4xx: building and loading an engine."""

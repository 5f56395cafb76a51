"""A report as text or as a machine-readable format."""

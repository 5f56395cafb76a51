"""Adding checks, dropping those that are proved, and turning the rest into a flag or into counts."""

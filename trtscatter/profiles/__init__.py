"""The allowed shapes and values of a model's inputs: parsed from flags, and kept in its metadata."""

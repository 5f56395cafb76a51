"""Find what differs between a model and a `--fixed` file, and search for inputs that exercise it."""

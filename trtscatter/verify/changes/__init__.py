"""What differs between a model and a file that claims to equal it, and inputs that make that act."""

"""The abstract domains, one to a file, each with its transfer functions."""

"""The sizes and values of the inputs: from flags, from the file, and into the file."""

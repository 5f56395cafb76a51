"""Writing new nodes, in the types that the target takes."""

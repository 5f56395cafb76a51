"""Testing the guards, checks and marks of a fixed file, on inputs that the original refuses."""

"""Calling a fixed model or its engine like the module that it came from."""

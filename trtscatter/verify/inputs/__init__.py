"""Inputs to verify on: the user's, and generated ones."""

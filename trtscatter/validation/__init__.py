"""Inputs, references and comparison."""

"""The edits that make the fixed model."""

"""The model as a graph: loading, saving, and questions and edits that need no analysis."""

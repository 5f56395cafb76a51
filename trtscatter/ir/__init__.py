"""The graph layer: loading and saving models, and the queries and edits that need no analysis."""

"""The model as a graph: loading, what is known of its values, its sites, and a node builder."""

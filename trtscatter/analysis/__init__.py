"""Static analysis: what is known of a model's tensors before it runs, and its indexing sites."""

"""What is known of a model's tensors before it runs, and its sites."""

"""What `forward` changes in its module and its arguments."""

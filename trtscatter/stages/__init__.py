"""The steps that the public functions share. Each adds its stage and findings to a report."""

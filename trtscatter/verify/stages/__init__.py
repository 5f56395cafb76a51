"""The stages that compare on the CPU. Each adds its outcome and findings to a report."""

"""The public functions. They return a report and print nothing."""

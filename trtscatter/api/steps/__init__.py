"""The steps that the public functions share."""

"""The steps that the verbs share."""

"""Everything that edits the user's model. `pipeline.py` lists the passes in their order."""

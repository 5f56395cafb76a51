"""Removing sizes that depend on the data: those of selections, and lengths that are read from values.

The selected rows are packed to the front of a tensor that has room for all rows, and their count is
an ordinary number on the device. The rest of that axis is padding and may hold anything: whatever
reads across rows, or uses a row as an index, clears it first.
"""

"""Undoing the exporters' mistakes."""

"""Timelines: a label for every moment of whole recordings."""

"""Reads the cells of a list, in whatever form it was saved."""

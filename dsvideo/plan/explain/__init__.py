"""A plan in words, with what to do about it."""

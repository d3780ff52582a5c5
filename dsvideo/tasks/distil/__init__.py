"""Pretraining from a teacher: a student sees some of a clip's tokens, and learns what the teacher makes of them."""

"""Finding a file of weights, and reading or writing its tensors."""

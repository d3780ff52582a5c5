"""Working out the model of stored tensors, and fitting them to another."""

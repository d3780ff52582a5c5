"""Weight files: ours, the original VideoMAE's and those of `transformers`."""

"""Pretrain and fine-tune VideoMAE with the published recipe on the GPUs you have."""

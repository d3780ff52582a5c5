# A model small enough to learn moving shapes in a minute on a CPU.
encoder_embed_dim: 96
encoder_depth: 3
encoder_num_heads: 3
patch_size: 8
num_frames: 8
input_size: 32
sampling_rate: 2
decoder_embed_dim: 64
decoder_depth: 2
decoder_num_heads: 2
mask_ratio: 0.75
global_batch: 16
epochs: 60
warmup_epochs: 5
lr: 0.04
min_lr: 1.0e-3
val_freq: 10

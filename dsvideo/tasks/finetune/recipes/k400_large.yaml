# VideoMAE ViT-Large on Kinetics-400, as published.
model: large
global_batch: 128
num_sample: 2
epochs: 35
lr: 2.0e-3
centre_validation: true

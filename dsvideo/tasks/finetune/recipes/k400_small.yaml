# VideoMAE ViT-Small on Kinetics-400, as published.
model: small
global_batch: 384
num_sample: 2
epochs: 150
lr: 5.0e-4
centre_validation: true

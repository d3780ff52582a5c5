# VideoMAE ViT-Small on Something-Something v2, as published.
model: small
global_batch: 384
num_sample: 2
epochs: 40
lr: 1.0e-3
layer_decay: 0.7
sampling: segments
hflip: false
centre_validation: true

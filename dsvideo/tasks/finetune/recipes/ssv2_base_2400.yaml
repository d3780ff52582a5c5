# VideoMAE ViT-Base on Something-Something v2 after 2,400 epochs of pretraining, as published.
model: base
global_batch: 384
num_sample: 2
epochs: 30
lr: 5.0e-4
sampling: segments
hflip: false
centre_validation: true

# VideoMAE ViT-Base on Something-Something v2 after 800 epochs of pretraining, as published.
model: base
global_batch: 512
num_sample: 1
epochs: 50
lr: 5.0e-4
sampling: segments
hflip: false
centre_validation: true

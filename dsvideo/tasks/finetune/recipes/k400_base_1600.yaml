# VideoMAE ViT-Base on Kinetics-400 after 1,600 epochs of pretraining, as published.
model: base
global_batch: 384
num_sample: 2
epochs: 75
lr: 5.0e-4
centre_validation: true

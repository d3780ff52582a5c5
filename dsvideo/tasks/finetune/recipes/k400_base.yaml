# VideoMAE ViT-Base on Kinetics-400 after 800 epochs of pretraining, as published.
model: base
global_batch: 512
num_sample: 1
epochs: 100
lr: 1.0e-3
centre_validation: true

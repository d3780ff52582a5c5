# VideoMAE V2 ViT-Giant on Kinetics-710, as in the authors' script for 32 GPUs.
model: giant
global_batch: 96
num_sample: 2
epochs: 35
lr: 1.0e-3
weight_decay: 0.1
layer_decay: 0.9
drop_path: 0.3
clip_grad: 5.0
centre_validation: true

# VideoMAE V2 ViT-Base on Kinetics-710, as in the authors' script for 32 GPUs.
model: base
global_batch: 512
num_sample: 2
epochs: 90
lr: 7.0e-4
centre_validation: true

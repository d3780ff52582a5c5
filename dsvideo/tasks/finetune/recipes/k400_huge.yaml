# VideoMAE ViT-Huge on Kinetics-400, as published.
model: huge
global_batch: 512
num_sample: 2
epochs: 50
lr: 1.0e-3
drop_path: 0.2
fc_drop_rate: 0.5
min_lr: 1.0e-5
centre_validation: true

# VideoMAE ViT-Base on UCF101, as published.
model: base
global_batch: 128
num_sample: 2
epochs: 100
lr: 5.0e-4
layer_decay: 0.7
drop_path: 0.2
fc_drop_rate: 0.5
min_lr: 1.0e-5
centre_validation: true

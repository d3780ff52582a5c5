# A student learns V-JEPA 2's tokens, as in UMT (Li et al. 2023). It needs thousands of clips and a GPU.
# This is dsvideo's own recipe. Nobody has measured the accuracy that it leads to on real footage.
task: distil
teacher: facebook/vjepa2-vitl-fpc64-256  # MIT
mask_ratio: 0.8
global_batch: 256
epochs: 100
warmup_epochs: 10
lr: 1.5e-4
min_lr: 1.0e-6

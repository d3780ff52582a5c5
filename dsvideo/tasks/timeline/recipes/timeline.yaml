# A label for every moment of annotated recordings. This is dsvideo's own recipe, not a published one.
task: timeline
finetune: facebook/vjepa2-vitl-fpc64-256  # MIT
# The shape for those weights. Other weights bring their own.
model: vjepa2_large
encoder_depth: 18
num_frames: 16
input_size: 128x160

# A step is two frames, and so lasts 2 x 4 / 30 = 0.27 s. For quicker behaviour, lower sampling_rate.
fps: 30
sampling_rate: 4
reach: 1
framing: whole
standardise: true
fit_to_data: true
train_blocks: 0
fixed_views: 1
drop_path: 0
epochs: 10  # An epoch shows each window three times.
lr: 0.032  # This is 1e-3 at 8 windows.
min_lr: 0.00032
val_freq: 10

# These apply only with --train_blocks. The last block then gets about 3e-5.
layer_decay: 0.8
encoder_rate: 0.04

# As few_videos, but for a card of 12 GB: larger clips, a mild crop, and the upper six blocks train too.
# This is dsvideo's own recipe. Nobody has measured the accuracy that it leads to.
finetune: facebook/vjepa2-vitl-fpc64-256  # MIT
# The shape for those weights. Other weights bring their own.
model: vjepa2_large
encoder_depth: 18  # The last six blocks serve its pretraining, and do not help a head.
num_frames: 16
input_size: 224x288

sampling: segments  # A clip covers the whole video or range, whatever its length.
framing: whole
pooling: attentive
standardise: true
fit_to_data: true
train_blocks: 6
epochs: 25
lr: 0.032  # This is 1e-3 at 8 videos, for the new head.
min_lr: 0.00032
layer_decay: 0.8
encoder_rate: 0.04  # The last block then gets about 3e-5.
val_freq: 5

crop_scale: 0.6
hflip: false  # A flip would corrupt any class with a left and a right.
aa: none
reprob: 0
mixup: 0
cutmix: 0
drop_path: 0

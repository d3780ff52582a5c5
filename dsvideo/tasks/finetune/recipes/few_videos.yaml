# For some dozens to a few thousand labelled clips. This is dsvideo's own recipe, not a published one.
# So few clips cannot train an encoder, so a strong one sees each clip once, and a small head learns where to look.
finetune: facebook/vjepa2-vitl-fpc64-256  # MIT
# The shape for those weights. Other weights bring their own.
model: vjepa2_large
encoder_depth: 18  # The last six blocks serve its pretraining, and do not help a head.
num_frames: 8
input_size: 160x208

sampling: segments  # A clip covers the whole video or range, whatever its length.
framing: whole
pooling: attentive
standardise: true
fit_to_data: true
train_blocks: 0
fixed_views: 1
epochs: 25
lr: 0.032  # This is 1e-3 at 8 videos.
min_lr: 0.00032
val_freq: 25

# These apply only to more --fixed_views. A flip would corrupt any class with a left and a right.
crop_scale: 0.6
hflip: false
aa: none
reprob: 0
mixup: 0
cutmix: 0
drop_path: 0

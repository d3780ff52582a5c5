# A small start for a few labelled clips: an image model of 88 MB. This is dsvideo's own recipe, not a published one.
# So few clips cannot train a whole encoder, so it keeps a strong one, learns where to look, and tunes its last block.
finetune: facebook/dinov2-small  # Apache-2.0
# The shape for those weights. Other weights bring their own.
model: small
patch_size: 14
num_frames: 8
input_size: 168

fit_to_data: true
sampling: segments  # A clip covers the whole video or range, whatever its length.
pooling: attentive
train_blocks: 1
lr: 0.32  # This is 0.01 at 8 videos, for the new head.
min_lr: 0.0032
layer_decay: 0.01  # The last block gets a hundredth of that.

# A frozen encoder cannot adapt to heavy augmentation, so there is only a mild crop.
hflip: false  # A flip would corrupt any class with a left and a right.
crop_scale: 0.5
aa: none
reprob: 0
mixup: 0
cutmix: 0
drop_path: 0
val_freq: 4

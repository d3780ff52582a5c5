"""Hugging Face `transformers`' VideoMAE, the peer that memory and speed are measured against."""

import torch
from transformers import VideoMAEConfig, VideoMAEForPreTraining


def peer_model(architecture):
    a = architecture
    config = VideoMAEConfig(
        image_size=a.input_size,
        patch_size=a.patch_size,
        num_frames=a.num_frames,
        hidden_size=a.encoder_embed_dim,
        num_hidden_layers=a.encoder_depth,
        num_attention_heads=a.encoder_num_heads,
        intermediate_size=a.mlp_width(a.encoder_embed_dim),
        decoder_hidden_size=a.decoder_embed_dim,
        decoder_num_hidden_layers=a.decoder_depth,
        decoder_num_attention_heads=a.decoder_num_heads,
        decoder_intermediate_size=a.mlp_width(a.decoder_embed_dim),
        use_mean_pooling=False,
        attn_implementation="sdpa",
    )
    return VideoMAEForPreTraining(config).train()


def peer_batch(batch):
    """The same clips and masks in its form: normalised fp32 pixels, time first, and a boolean mask."""
    clips, scored = batch["clips"], batch["scored"]
    hidden = torch.zeros(len(clips), batch["visible"].shape[1] + scored.shape[1], dtype=torch.bool, device=clips.device)
    pixels = (clips.transpose(1, 2).contiguous() / 255 - 0.45) / 0.225
    return {"pixel_values": pixels, "bool_masked_pos": hidden.scatter_(1, scored, True)}

"""Hugging Face `transformers`, the peer that memory and speed are measured against."""

from types import SimpleNamespace

import torch
from transformers import VideoMAEConfig, VideoMAEForPreTraining, VideoMAEForVideoClassification, VJEPA2Config
from transformers.models.vjepa2.modeling_vjepa2 import VJEPA2Encoder

from benchmarks.harness import noise_batch
from dsvideo.engine.engine import DTYPES, import_deepspeed
from dsvideo.plan.deepspeed.layout import engine_config


class MeanOfVJEPA2(torch.nn.Module):
    """Its V-JEPA 2 encoder under a mean and a linear layer. Its own classifier has further blocks."""

    def __init__(self, config, classes):
        super().__init__()
        self.encoder, self.head = VJEPA2Encoder(config), torch.nn.Linear(config.hidden_size, classes)

    def forward(self, pixel_values, labels):
        logits = self.head(self.encoder(pixel_values).last_hidden_state.mean(dim=1))
        return SimpleNamespace(loss=torch.nn.functional.cross_entropy(logits.float(), labels))


def peer_model(architecture):
    """A classifier if the architecture has classes, or else an autoencoder."""
    clip, encoder, head = architecture.clip, architecture.encoder, architecture.head
    shape = {
        "patch_size": encoder.patch_size,
        "hidden_size": encoder.width,
        "num_hidden_layers": encoder.depth,
        "num_attention_heads": encoder.heads,
        "attn_implementation": "sdpa",
    }
    if encoder.rotates:
        config = VJEPA2Config(crop_size=clip.input_size.height, frames_per_clip=clip.num_frames, **shape)
        return MeanOfVJEPA2(config, len(architecture.classes))
    config = VideoMAEConfig(
        image_size=clip.input_size.height,
        num_frames=clip.num_frames,
        intermediate_size=encoder.mlp_width(encoder.width),
        use_mean_pooling=bool(architecture.classes),
        **shape,
    )
    if architecture.classes:
        config.num_labels = len(architecture.classes)
        return VideoMAEForVideoClassification(config).train()
    config.decoder_hidden_size, config.decoder_intermediate_size = head.width, encoder.mlp_width(head.width)
    config.decoder_num_hidden_layers, config.decoder_num_attention_heads = head.depth, head.heads
    return VideoMAEForPreTraining(config).train()


def peer_batch(batch):
    """The same clips and masks in its form: normalised fp32 pixels, time first, and labels or a boolean mask."""
    clips = batch["clips"]
    pixels = (clips.transpose(1, 2).contiguous() / 255 - 0.45) / 0.225
    if "labels" in batch:
        return {"pixel_values": pixels, "labels": batch["labels"]}
    scored = batch["scored"]
    hidden = torch.zeros(len(clips), batch["visible"].shape[1] + scored.shape[1], dtype=torch.bool, device=clips.device)
    return {"pixel_values": pixels, "bool_masked_pos": hidden.scatter_(1, scored, True)}


def autocast_peer_step(plan, world):
    """Like `timing.dsvideo_step`, for `transformers` as most people run it: in plain PyTorch with autocast."""
    model, batch, adam = _peer_parts(plan, world)

    def micro_step(last):
        with torch.autocast(world.device.type, DTYPES[plan.layout.precision]):
            loss = model(**batch).loss
        (loss / plan.split().accumulation_steps).backward()
        if last:
            adam.step()
            adam.zero_grad()

    return micro_step


def sharded_peer_step(plan, world):
    """Like `timing.dsvideo_step`, for `transformers` under the very DeepSpeed settings that dsvideo gets."""
    model, batch, adam = _peer_parts(plan, world)
    dtype = DTYPES[plan.layout.precision]
    batch["pixel_values"] = batch["pixel_values"].to(dtype)
    config = engine_config(plan.layout, plan.recipe, plan.split())
    engine, *_ = import_deepspeed(world.device).initialize(model=model.to(dtype), optimizer=adam, config=config)

    def micro_step(last):
        engine.set_gradient_accumulation_boundary(last)
        engine.backward(engine(**batch).loss / plan.split().accumulation_steps)
        if last:
            engine.step()

    return micro_step


def _peer_parts(plan, world):
    """The model's weights are drawn on the device, which for ViT-Huge is far quicker than on the host."""
    with torch.device("meta"):
        model = peer_model(plan.architecture)
    model.to_empty(device=world.device)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    for module in model.modules():  # `transformers` keeps these tables on the host.
        if hasattr(module, "position_embeddings"):
            module.position_embeddings = torch.zeros(module.position_embeddings.shape)
    batch = peer_batch(noise_batch(plan, plan.split().batch_size, world.device))
    return model, batch, torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

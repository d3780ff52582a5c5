"""The recipe as a plain single-process PyTorch loop on timm's blocks, sharing no code with the package."""

import numpy as np
import torch
import torch.nn.functional as F
from timm.models.eva import EvaBlock
from torch import nn


def sinusoids(count, width):
    angle = np.arange(count)[:, None] / 10000 ** (2 * (np.arange(width) // 2) / width)
    return torch.from_numpy(np.where(np.arange(width) % 2, np.cos(angle), np.sin(angle)))


def norm(width, **_):
    return nn.LayerNorm(width, eps=1e-6)


def blocks(width, depth, heads):
    return nn.Sequential(*(EvaBlock(width, heads, qkv_bias=True, norm_layer=norm) for _ in range(depth)))


class Trunk(nn.Module):
    def __init__(self, a):
        super().__init__()
        token = (a.encoder.tubelet_size, a.encoder.patch_size, a.encoder.patch_size)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv3d(3, a.encoder.width, token, token)})
        self.blocks = blocks(a.encoder.width, a.encoder.depth, a.encoder.heads)

    def embed(self, clips):
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).double()[..., None, None, None]
        x = self.patch_embed["proj"]((clips.double() / 255 - mean) / std).flatten(2).transpose(1, 2)
        return x + sinusoids(*x.shape[1:])


class PlainClassifier(Trunk):
    def __init__(self, a):
        super().__init__(a)
        self.fc_norm, self.head = norm(a.encoder.width), nn.Linear(a.encoder.width, len(a.classes))

    def forward(self, clips, labels, hidden):
        logits = self.head(self.fc_norm(self.blocks(self.embed(clips)).mean(1)))
        return F.cross_entropy(logits, labels, label_smoothing=0.1)


class PlainAutoencoder(nn.Module):
    def __init__(self, a):
        super().__init__()
        self.a, width = a, a.head.width
        self.encoder, self.decoder = Trunk(a), nn.Module()
        self.encoder.norm, self.decoder.norm = norm(a.encoder.width), norm(width)
        self.encoder_to_decoder = nn.Linear(a.encoder.width, width, bias=False)
        self.mask_token = nn.Parameter(torch.zeros(1, 1, width))
        self.decoder.blocks = blocks(width, a.head.depth, a.head.heads)
        self.decoder.head = nn.Linear(width, a.encoder.token_values)

    def forward(self, clips, labels, hidden, kept=None):
        """`kept` marks the places that get a mask token under dual masking."""
        count, a = len(clips), self.a
        x = self.encoder.embed(clips)[~hidden].view(count, -1, a.encoder.width)
        x = self.encoder_to_decoder(self.encoder.norm(self.encoder.blocks(x)))
        table = sinusoids(hidden.shape[1], x.shape[2]).expand(count, -1, -1)
        kept = hidden if kept is None else kept
        seen, masked = (table[which].view(count, -1, x.shape[2]) for which in (~hidden, kept))
        x = self.decoder.blocks(torch.cat([x + seen, self.mask_token + masked], 1))
        prediction = self.decoder.head(self.decoder.norm(x[:, seen.shape[1] :]))
        pixels = (clips.double() / 255).permute(0, 2, 3, 4, 1)
        for axis, size in enumerate((a.encoder.tubelet_size, a.encoder.patch_size, a.encoder.patch_size), 1):
            pixels = pixels.unfold(axis, size, size)
        pixels = pixels.flatten(5).flatten(1, 3).transpose(2, 3)  # clips, tokens, pixels, channels
        target = (pixels - pixels.mean(2, keepdim=True)) / (pixels.std(2, keepdim=True) + 1e-6)
        return F.mse_loss(prediction[hidden[kept].view(count, -1)], target.flatten(2)[hidden & kept])


def plain_model(architecture, weights):
    model = (PlainClassifier if architecture.classes else PlainAutoencoder)(architecture).double()
    model.load_state_dict(weights)
    return model


def train_plainly(architecture, weights, data, rates, clip=None):
    """Losses, gradient norms and final weights, in float64 with the whole batch at once."""
    model, depth, groups = plain_model(architecture, weights), architecture.encoder.depth, []
    for name, parameter in model.named_parameters():
        layer = 0 if "patch_embed" in name else int(name.split(".")[1]) + 1 if name.startswith("blocks") else depth + 1
        scale = 0.75 ** (depth + 1 - layer) if architecture.classes else 1
        decay = 0 if parameter.ndim == 1 or name == "mask_token" else 0.05
        groups.append({"params": [parameter], "scale": scale, "weight_decay": decay})
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.999 if architecture.classes else 0.95))
    losses, norms = [], []
    for rate, hidden in zip(rates, data["hidden"], strict=True):
        for group in adam.param_groups:
            group["lr"] = rate * group["scale"]
        adam.zero_grad()
        loss = model(data["clips"], data["labels"], hidden)
        loss.backward()
        losses.append(loss.item())
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), clip or float("inf")).item())
        adam.step()
    return {"loss": losses, "grad_norm": norms, "lr": rates}, model.state_dict()

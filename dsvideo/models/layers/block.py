"""The transformer block, and the ways it trades time for memory."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dsvideo.models.layers.linear import BlockLinear, Gelu
from dsvideo.models.layers.norm import LayerNorm
from dsvideo.models.layers.rotary import rotate
from dsvideo.parts import Encoder
from dsvideo.settings.recompute import Recompute, chunk_clips

_MOST_GRAPHS = 256


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, key_bias: bool = False) -> None:
        """Without a rotation, the softmax would take a bias of the keys out again."""
        super().__init__()
        self.heads = heads
        self.q_bias = nn.Parameter(torch.empty(width))
        self.k_bias = nn.Parameter(torch.empty(width)) if key_bias else None
        self.v_bias = nn.Parameter(torch.empty(width))
        self.qkv: nn.Module = BlockLinear(width, 3 * width, bias=False)
        self.proj = BlockLinear(width, width)

    def forward(self, x: Tensor, norm: nn.Module, first: int = 0, rotation: Tensor | None = None) -> Tensor:
        bias = torch.cat(
            [self.q_bias, torch.zeros_like(self.q_bias) if self.k_bias is None else self.k_bias, self.v_bias]
        )
        # Our layer adds the bias inside its product. An adapter or a quantised layer in its place takes no bias.
        qkv = self.qkv(norm(x), bias=bias) if isinstance(self.qkv, BlockLinear) else self.qkv(norm(x)) + bias
        # Split them in the layout that they are stored in, so that a single copy joins their gradients.
        qkv = qkv.unflatten(-1, (3, self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in (qkv.unbind(2) if rotation is None else _rotated(qkv, rotation)))
        del qkv
        if first:
            q = q[:, :, first:]
        mixed = F.scaled_dot_product_attention(q, k, v)
        return self.proj(rearrange(mixed, "b h n d -> b n (h d)"))


def _rotated(qkv: Tensor, rotation: Tensor) -> tuple[Tensor, ...]:
    """The values are copied out, since as a view they would keep the unrotated queries and keys alive."""
    queries_and_keys, values = qkv.split(2, dim=2)
    return *rotate(queries_and_keys, rotation).unbind(2), values.squeeze(2).contiguous()


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.fc1 = BlockLinear(width, hidden)
        self.act = Gelu()
        self.fc2 = BlockLinear(hidden, width)

    def forward(self, x: Tensor, norm: nn.Module) -> Tensor:
        return self.fc2(self.act(self.fc1(norm(x))))


class Block(nn.Module):
    """A pre-norm block. All recomputation happens inside `forward`, so ZeRO-3 gathers it once per pass."""

    def __init__(self, width: int, heads: int, hidden: int, eps: float = 1e-6, rotary: bool = False) -> None:
        super().__init__()
        self.rotary = rotary
        self.norm1 = LayerNorm(width, eps)
        self.attn = Attention(width, heads, key_bias=rotary)
        self.norm2 = LayerNorm(width, eps)
        self.mlp = Mlp(width, hidden)
        self.checkpointed = False
        self.run = Block._run

    def forward(self, x: Tensor, paths: Tensor | None = None, first: int = 0, rotation: Tensor | None = None) -> Tensor:
        """x: (clips, tokens, width). Only tokens from `first` on come out; the rest serve as keys and values.

        paths: (clips, 2), the drop-path factors of the attention and the MLP branch.
        rotation: (clips, tokens, 2, a head's channels), for an encoder with rotary positions.
        """
        if not self.checkpointed:
            return self.run(self, x, paths, first, rotation)
        # Work on a few clips at a time, so that what is recomputed at once does not grow with the micro-batch.
        size = chunk_clips(x.shape[1])
        chunks = x.split(size)
        factors, turns = ([None] * len(chunks) if each is None else each.split(size) for each in (paths, rotation))
        outputs = [
            checkpoint(self.run, self, chunk, factor, first, turn, use_reentrant=False, preserve_rng_state=False)
            for chunk, factor, turn in zip(chunks, factors, turns, strict=True)
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _run(self, x: Tensor, paths: Tensor | None, first: int, rotation: Tensor | None) -> Tensor:
        # Each branch calls its own norm. Passed as an argument, the norm's output would live as long as the call.
        branch = self.attn(x, self.norm1, first, rotation)
        if first:
            x = x[:, first:]
        x = x + branch if paths is None else torch.addcmul(x, branch, paths[:, 0, None, None])
        del branch
        branch = self.mlp(x, self.norm2)
        return x + branch if paths is None else torch.addcmul(x, branch, paths[:, 1, None, None])


def stack_of_blocks(encoder: Encoder, width: int, depth: int, heads: int, rotary: bool = False) -> nn.ModuleList:
    hidden = encoder.mlp_width(width)
    return nn.ModuleList(Block(width, heads, hidden, encoder.norm_eps, rotary) for _ in range(depth))


def configure_blocks(model: nn.Module, recompute: Recompute, *, compiled: bool = False) -> None:
    """Choose what each block stores for the backward pass. The gradients are the same either way."""
    blocks = [module for module in model.modules() if isinstance(module, Block)]
    run = _compile_block() if compiled else Block._run
    light = recompute != "none" and not compiled  # The compiler picks what to recompute by itself.
    for number, block in enumerate(blocks):
        block.checkpointed = recompute == "all" or (isinstance(recompute, int) and number < recompute)
        block.mlp.act.light = light
        # V-JEPA 2's clips are long, so its norms are always recomputed: an eighth less memory for next to no time.
        block.norm1.light = block.norm2.light = light or (block.rotary and not compiled)
        block.run = run


def _compile_block() -> Callable[..., Tensor]:
    """All blocks share one function, which gets a graph for each width, each odd batch, and validation.

    Left to itself, torch would answer the second width with slower code for any size, and would run every case
    after its eighth graph uncompiled.
    """
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MOST_GRAPHS)
    return torch.compile(Block._run, dynamic=False)

"""The bytes of a forward and backward pass, following what `dsvideo.models` stores."""

from dsvideo.plan.workload import BlockLoad, Workload
from dsvideo.recompute import TARGET_CLIPS, Recompute, chunk_clips


def activation_bytes(
    load: Workload, clips: int, recompute: Recompute, element: int, compiled: bool = False
) -> int:
    """The peak of one micro-batch, with its input and the next one's, but without weight gradients."""
    a, (visible, scored, _) = load.architecture, load.counts
    light, checkpointed = recompute != "none" and not compiled, load.checkpointed(recompute)
    # This batch and the one being copied: pixels (twice with a mixing partner) and token numbers.
    inputs = 2 * clips * (load.clip_bytes * (2 if load.mixed else 1) + 8 * load.tokens)
    inputs += element * load.tokens * (a.encoder_embed_dim + a.decoder_embed_dim)  # position tables
    embedded = visible * a.token_values
    pixel = 4 if load.mixed else 1
    # Cutting copies the clip; normalising holds one channel in fp32.
    peak = clips * (pixel * load.clip_bytes * (2 if load.mixed else 1) + embedded * (element + 4 / 3))
    if load.frozen:
        block = load.blocks[0]
        working = element * block.tokens * (3 * block.width + 2 * block.hidden)
        return int(inputs + max(peak, clips * (working + load.mixed * pixel * load.clip_bytes)))
    held = clips * (element * embedded + load.mixed * pixel * load.clip_bytes)
    for number, block in enumerate(load.blocks):
        if number == a.encoder_depth:
            held += clips * element * 2 * visible * a.encoder_embed_dim  # around the encoder's norm
        entering = clips * element * block.tokens * block.width
        stored, passing = _block(block, light, element)
        held += entering
        if number < checkpointed:
            chunk = min(clips, chunk_clips(block.tokens))
            # The gradients of the output and of the input; joining the chunks copies the latter.
            working = max(2 * entering + chunk * (stored + passing), 3 * entering if chunk < clips else 0)
            peak = max(peak, held + working)
        else:
            held += clips * stored
            peak = max(peak, held + entering + clips * passing)
    if scored:
        held += (
            clips * element * scored * (2 * a.decoder_embed_dim + a.token_values)
        )  # the last norm, the head
        # Targets: the fp32 pixels in two layouts, and on a CPU the prediction in fp32.
        targets = min(clips, TARGET_CLIPS) * 8 * scored * a.token_values
        peak = max(peak, held + max(targets, clips * element * scored * a.decoder_embed_dim))
    return int(inputs + peak)


def _block(block: BlockLoad, light: bool, element: int) -> tuple[int, int]:
    """Bytes per clip that a block stores beside its input, and that its backward pass adds for a moment."""
    tokens, queries = block.tokens * block.width, block.queries * block.width
    hidden = block.queries * block.hidden
    stored = 3 * tokens + 2 * queries + hidden  # q, k and v; attention's output; the residual; fc1's output
    if not light:
        stored += tokens + queries + hidden  # both norms' outputs and GELU's
    statistics = 4 * block.queries * block.heads + (0 if light else 16 * block.tokens)
    # In the MLP: one more hidden layer and a branch's gradient. In attention, once the MLP's tensors are
    # gone: the gradients of q, k and v, apart and joined.
    passing = max(hidden + queries, 6 * tokens - hidden * (1 if light else 2) - queries)
    return element * stored + statistics, element * passing

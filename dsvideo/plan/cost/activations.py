"""The bytes of a forward and backward pass, following what `dsvideo.models` stores."""

from typing import NamedTuple

from dsvideo.plan.workload import BlockLoad, Workload
from dsvideo.settings.recompute import TARGET_CLIPS, Recompute, chunk_clips


class Part(NamedTuple):
    """The embedding, a block or the head, and the bytes alive around its turn in the backward pass."""

    parameters: int  # that are trained
    during: float
    after: float


def activations(load: Workload, clips: int, recompute: Recompute, element: int, compiled: bool = False) -> list[Part]:
    """From the input to the loss. This counts the input of this micro-batch and the next, but no weight gradients.

    `element` is the size of one activation in bytes, and `held` below is what is stored up to each point.
    """
    model, counts = load.architecture, load.counts
    light, checkpointed = recompute != "none" and not compiled, load.checkpointed(recompute)
    held = 2 * clips * _sample_bytes(load) + _position_bytes(load, element)
    mixture = _mixture_bytes(load)
    embedded = counts.visible * model.token_values
    # Cutting copies the clip, which is fp32 once it is mixed. Normalising holds one channel in fp32.
    cutting = max(load.clip_bytes, 2 * mixture) + embedded * (element + 4 / 3)
    if load.ranks_tokens:
        # Ranking holds one channel and its differences in int32. A mixture's kept tokens are one more fp32 copy.
        cutting = max(cutting, 3 * load.clip_bytes, 2 * mixture + 4 * embedded if load.mixed else 0)
    if load.frozen_blocks:
        # The frozen part stores nothing, and its forward pass peaks inside an MLP.
        first = load.blocks[0]
        working = element * first.tokens * (3 * first.width + 2 * first.hidden)
        trained = load.trained_parameters if load.frozen else 0
        parts = [Part(trained, held + clips * max(cutting, working + mixture), held)]
        if load.frozen:  # Pooling needs less than an MLP.
            return parts
    else:
        validating = _validation_bytes(load.held_out, clips, element) if load.held_out else 0
        parts = [Part(model.embedding_parameters, max(held + clips * cutting, validating), held)]
        held += clips * element * embedded

    for number, block in list(enumerate(load.blocks))[load.frozen_blocks :]:
        if number == model.encoder_depth:
            held += clips * element * 2 * counts.visible * model.encoder_embed_dim  # around the encoder's norm
        entering = clips * element * block.tokens * block.width
        stored, passing = _block_bytes(block, light, element)
        held += entering
        after = held + entering  # with the gradient that it hands on
        if number < checkpointed:
            chunk = min(clips, chunk_clips(block.tokens))
            # Chunks that are done keep their input's gradient, and joining those copies them.
            done_chunks = entering * (clips - chunk) / clips
            backward = after + max(chunk * (stored + passing) + done_chunks, 2 * entering)
            forward = after + chunk * element * 2 * block.queries * (block.hidden + block.width)
        else:
            backward = after + clips * (stored + passing)
            forward = after + clips * (stored + element * block.queries * (light * block.hidden + block.width))
            held += clips * stored
        parts.append(Part(model.block_parameters(block.width), max(backward, forward + clips * mixture), after))

    last = _pixel_loss(load, clips, element) if counts.scored else _pooled_head(load, clips, element)
    return [*parts, Part(last.parameters, held + last.during, held + last.after)]


def _validation_bytes(load: Workload, training_clips: int, element: int) -> float:
    """An autoencoder's forward pass alone, on half the micro-batch. It peaks in a decoder's MLP or in the loss."""
    clips, block = max(1, training_clips // 2), load.blocks[-1]
    working = clips * element * block.tokens * (4 * block.width + 2 * block.hidden)
    inputs = 2 * clips * _sample_bytes(load) + _position_bytes(load, element)
    return inputs + max(working, _pixel_loss(load, clips, element).during)


def _sample_bytes(load: Workload) -> int:
    """The pixels and a few numbers per token. Mixing adds a partner and a map of weights."""
    size = load.clip_bytes + 16 * load.tokens
    return size + load.clip_bytes + 4 * load.shape.side**2 if load.mixed else size


def _mixture_bytes(load: Workload) -> int:
    """A mixed clip is fp32, and lives until the forward pass ends."""
    return 4 * load.clip_bytes if load.mixed else 0


def _position_bytes(load: Workload, element: int) -> int:
    """The table of positions for each token. A learnt one also has a gradient."""
    model = load.architecture
    table = element * load.tokens * (model.encoder_embed_dim + model.decoder_embed_dim)
    return table if model.positions == "fixed" or load.frozen_blocks else 2 * table


def _block_bytes(block: BlockLoad, light: bool, element: int) -> tuple[int, int]:
    """Bytes per clip that a block stores beside its input, and that its backward pass adds for a moment."""
    tokens, queries = block.tokens * block.width, block.queries * block.width
    hidden = block.queries * block.hidden
    stored = 3 * tokens + 2 * queries + hidden  # q, k and v; attention's output; the residual; fc1's output
    statistics = 4 * block.queries * block.heads
    if not light:
        stored += tokens + queries + hidden  # the outputs of both norms and of GELU
        statistics += 16 * block.tokens
    # The MLP's backward pass holds one more hidden layer and a branch's gradient. Attention's holds the
    # gradients of q, k and v, apart and joined, but by then the MLP's tensors are gone.
    freed = queries + (hidden if light else 2 * hidden)
    passing = max(hidden + queries, 6 * tokens - freed)
    return element * stored + statistics, element * passing


def _pooled_head(load: Workload, clips: int, element: int) -> Part:
    """A classifier's end. It holds the tokens and their gradient, and more if it normalises or weighs each token."""
    model = load.architecture
    tokens = clips * element * load.counts.visible * model.encoder_embed_dim
    copies = 2
    if model.norm_before_pooling:
        copies += 1
    if model.pooling == "attentive":
        copies += 2
    return Part(load.head_parameters, copies * tokens + clips * _mixture_bytes(load), tokens)


def _pixel_loss(load: Workload, clips: int, element: int) -> Part:
    """An autoencoder's end: the last norm, the prediction and its targets."""
    model, scored = load.architecture, load.counts.scored
    leaving = clips * element * scored * model.decoder_embed_dim
    # The targets are fp32 pixels in two layouts. On a CPU the prediction is copied to fp32 as well.
    targets = min(clips, TARGET_CLIPS) * 8 * scored * model.token_values
    during = 2 * leaving + clips * element * scored * model.token_values + max(targets, leaving)
    return Part((model.decoder_embed_dim + 1) * model.token_values, during, leaving)

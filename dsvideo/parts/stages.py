"""What each step of a forward pass costs. Parts describe themselves as stages, and the planner adds those up."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from dsvideo.settings.recompute import TARGET_CLIPS, chunk_clips


class Feed(NamedTuple):
    """What one clip puts through a model, in tokens."""

    tokens: int  # in the clip
    visible: int  # go through the encoder
    scored: int = 0  # go through a decoder, and count in the loss
    unscored: int = 0  # go through a decoder only
    ranked: bool = False  # The tokens are ranked by how much they move.
    mixed: bool = False  # The clip is blended with a partner.

    @classmethod
    def whole(cls, tokens: int) -> Self:
        return cls(tokens, tokens)


class Pass(NamedTuple):
    """One micro-batch on its way through a stage."""

    clips: int
    element: int  # bytes of one activation
    light: bool = False  # Norms and GELU are recomputed.
    checkpointed: bool = False
    lingering: int = 0  # bytes that live until the whole forward pass has ended
    compiled: bool = False


class Use(NamedTuple):
    """Bytes, on top of what the stages before have stored."""

    stored: float  # kept for the backward pass, while later stages run
    during: float  # at the stage's own peak
    after: float  # once its backward pass is over


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Sizes count values, for one clip. A stage whose bytes are not in proportion overrides the two methods."""

    parameters: int
    largest_tensor: int = 0
    flops: int = 0  # of the matrix products of one forward pass, with a multiply-add as two
    backward_passes: int = 2  # The backward pass costs this many forward ones: for the weights, and for the input.
    stored: int = 0
    working: int = 0  # alive at its peak
    handed_back: int = 0  # in the gradient of its input, if that outlives it
    table: int = 0  # in a table that is made once for all clips
    trains: bool = True

    def frozen(self) -> Self:
        return replace(self, trains=False)

    def training(self, run: Pass) -> Use:
        each = run.clips * run.element
        return Use(each * self.stored, self.forward_only(run) if self.working else 0, each * self.handed_back)

    def forward_only(self, run: Pass) -> float:
        """The peak without gradients."""
        return run.clips * run.element * self.working + run.lingering


@dataclass(frozen=True, kw_only=True)
class BlockStage(Stage):
    """This follows what `models/layers/block.py` stores."""

    width: int
    hidden: int
    heads: int
    tokens: int  # that go in
    queries: int  # that come out
    beside: int = 0  # values that its caller keeps meanwhile
    light_norms: bool = False  # They are recomputed in any pass that is not compiled.

    @classmethod
    def of(cls, width: int, hidden: int, heads: int, tokens: int, queries: int | None = None, beside: int = 0) -> Self:
        queries = tokens if queries is None else queries
        return cls(
            parameters=4 * width * width + 2 * width * hidden + hidden + 8 * width,
            largest_tensor=width * max(3 * width, hidden),
            # Every token gets q, k and v. Each query then meets every key and value, the projection and the MLP.
            flops=2 * width * (3 * tokens * width + queries * (2 * tokens + width + 2 * hidden)),
            width=width,
            hidden=hidden,
            heads=heads,
            tokens=tokens,
            queries=queries,
            beside=beside,
        )

    def training(self, run: Pass) -> Use:
        clips, element = run.clips, run.element
        entering = clips * element * self.tokens * self.width
        stored, passing = self._bytes_per_clip(run)
        after = 2 * entering  # its input, and the gradient that it hands on
        if run.checkpointed:
            chunk = min(clips, chunk_clips(self.tokens))
            # Chunks that are done keep their input's gradient, and joining those copies them.
            done_chunks = entering * (clips - chunk) / clips
            backward = max(chunk * (stored + passing) + done_chunks, 2 * entering)
            forward = chunk * element * 2 * self.queries * (self.hidden + self.width)
            return Use(entering, after + max(backward, forward + run.lingering), after)
        backward = clips * (stored + passing)
        forward = clips * (stored + element * self.queries * (run.light * self.hidden + self.width))
        return Use(entering + clips * stored, after + max(backward, forward + run.lingering), after)

    def forward_only(self, run: Pass) -> float:
        """The peak lies inside the MLP, between both sides of GELU."""
        values = self.tokens * (3 * self.width + 2 * self.hidden) + self.beside
        return run.clips * run.element * values + run.lingering

    def _bytes_per_clip(self, run: Pass) -> tuple[int, int]:
        """What the block stores beside its input, and what its backward pass adds for a moment."""
        tokens, queries, hidden = self.tokens * self.width, self.queries * self.width, self.queries * self.hidden
        stored = 3 * tokens + 2 * queries + hidden  # q, k and v; attention's output; the residual; fc1's output
        statistics = 4 * self.queries * self.heads
        if not run.light:
            stored += hidden  # GELU's output
        if not (run.light or (self.light_norms and not run.compiled)):
            stored += tokens + queries  # the outputs of both norms
            statistics += 16 * self.tokens
        # The MLP's backward pass holds one more hidden layer and a branch's gradient. Attention's holds the
        # gradients of q, k and v, apart and joined, but by then the MLP's tensors are gone.
        freed = queries + (hidden if run.light else 2 * hidden)
        passing = max(hidden + queries, 6 * tokens - freed)
        return run.element * stored + statistics, run.element * passing


@dataclass(frozen=True, kw_only=True)
class LossStage(Stage):
    """The last norm, the linear layer that predicts, and the targets. This follows `models/layers/loss.py`."""

    @classmethod
    def of(cls, width: int, outputs: int, tokens: int) -> Self:
        return cls(
            parameters=(width + 1) * outputs,
            largest_tensor=width * outputs,
            flops=2 * tokens * width * outputs,
            working=tokens * outputs,
            handed_back=tokens * width,
        )

    def training(self, run: Pass) -> Use:
        return Use(0, self.forward_only(run), run.clips * run.element * self.handed_back)

    def forward_only(self, run: Pass) -> float:
        leaving, prediction = (run.clips * run.element * values for values in (self.handed_back, self.working))
        # The targets exist twice in fp32 while they are made. On a CPU the prediction is copied to fp32 as well.
        targets = min(run.clips, TARGET_CLIPS) * 8 * self.working
        return 2 * leaving + prediction + max(targets, leaving)

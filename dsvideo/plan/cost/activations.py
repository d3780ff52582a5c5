"""The bytes of a forward and a backward pass, added up from the stages of a workload."""

from typing import NamedTuple

from dsvideo.parts.stages import BlockStage, Pass
from dsvideo.plan.workload import Workload
from dsvideo.settings.recompute import Recompute


class Turn(NamedTuple):
    """The bytes that are alive around one stage. They include the input of this micro-batch and the next."""

    parameters: int  # that get a gradient here
    during: float
    after: float


def activations(load: Workload, clips: int, recompute: Recompute, element: int, compiled: bool = False) -> list[Turn]:
    """From the input to the loss. `element` is the size of one activation in bytes."""
    clips *= load.pieces
    held = _input_bytes(load, clips, element)  # what is stored up to each stage
    turns = [Turn(0, _validation_bytes(load.held_out, clips, element) if load.held_out else 0, held)]
    mixtures = 4 * clips * load.clip_bytes * load.feed.mixed  # They are fp32.
    run = Pass(clips, element, recompute != "none" and not compiled, lingering=mixtures, compiled=compiled)
    to_checkpoint = load.checkpointed(recompute)
    for stage in load.stages:
        if stage.trains:
            use = stage.training(run._replace(checkpointed=to_checkpoint > 0))
            turns.append(Turn(stage.parameters, held + use.during, held + use.after))
            held += use.stored
        else:
            turns.append(Turn(0, held + stage.forward_only(run), held))
        to_checkpoint -= isinstance(stage, BlockStage)
    return turns


def _input_bytes(load: Workload, clips: int, element: int) -> float:
    return 2 * clips * load.sample_bytes + element * sum(stage.table for stage in load.stages)


def _validation_bytes(load: Workload, training_clips: int, element: int) -> float:
    """A forward pass alone, on half the micro-batch."""
    run = Pass(max(1, training_clips // 2), element)
    return _input_bytes(load, run.clips, element) + max(stage.forward_only(run) for stage in load.stages)

"""Before the first update: loading a frozen encoder, putting the videos through it once, and measuring its tokens."""

from collections.abc import Iterator
from copy import copy

import torch
from torch import Tensor

from dsvideo.data.decode.pool import Pool
from dsvideo.data.sampling.loader import Batch, Loader
from dsvideo.data.sampling.samples import Samples, Slice
from dsvideo.distributed.stop import Stop
from dsvideo.engine.engine import DTYPES
from dsvideo.errors import UserError
from dsvideo.plan.batch import Split
from dsvideo.plan.cost.memory import loader_clips
from dsvideo.settings.units import show_bytes
from dsvideo.system.cache import DiskCache
from dsvideo.tasks.frozen import FrozenEncoder
from dsvideo.train.job import Job

_MEASURED_VIDEOS = 512  # Each gives hundreds of tokens, so more would change nothing.
_LEAST_VARIANCE = 1e-6


def load_encoder(job: Job, encoder: FrozenEncoder) -> None:
    """Only rank 0 reads, so the other hosts need not see the file."""
    world, options = job.world, job.settings.options

    def from_first_rank(name: str, shape: torch.Size) -> Tensor:
        value = (job.teacher or job).read(name).contiguous() if world.rank == 0 else torch.empty(shape)
        if world.size > 1:
            torch.distributed.broadcast(value := value.to(world.device), src=0)
        return value

    # The cache leaves the run the disk that it needs, in case the two share one.
    reserve = 2**28 + 2 * job.other_bytes + (options.keep_checkpoints + 1) * job.checkpoint_bytes
    cache = DiskCache("tokens", options.cache_size, reserve)
    encoder.load(from_first_rank, DTYPES[job.plan.layout.precision], world.device, cache)
    if job.teacher:
        job.teacher.release()


def encode_once(job: Job, pool: Pool, stop: Stop) -> None:
    """Fill the cache, on every rank. What is there already is passed over, so a stopped run goes on where it was."""
    task, options, load = job.task, job.settings.options, job.plan.workload
    if job.has_ended or not (task.encoder and load.kept_views):
        return
    needed, cache = load.kept_views * job.size(job.data.train) * load.token_bytes, task.encoder.cache
    capacity = min(job.world.gather(cache.limit and cache.capacity()))
    if needed > capacity:
        remedy = "Raise --cache_size." if needed > cache.limit else "Free some disk, or set XDG_CACHE_HOME."
        if cache.limit:
            job.console.warn(
                f"The tokens take {show_bytes(needed)}, and {cache.folder} has room for {show_bytes(capacity)}, "
                f"so videos will be encoded again and again. {remedy}"
            )
        return
    for view in range(load.kept_views):
        for _ in _batches(job, task.every_video(job.data.train, options, view), pool, stop, "encoding", only_new=True):
            pass


def token_statistics(job: Job, pool: Pool, stop: Stop) -> dict[str, Tensor]:
    """The parameters that standardise the starting encoder's tokens, from training videos alone."""
    if "standardise.scale" not in job.task.parameter_shapes() or job.start:
        return {}
    task = job.task
    if not task.encoder:  # The encoder is going to train, so this one is let go afterwards.
        task = copy(task)
        task.encoder = FrozenEncoder(task.architecture.under_labels)
        load_encoder(job, task.encoder)
    sums = torch.zeros(3, task.architecture.encoder.width, dtype=torch.float64, device=job.world.device)
    samples = task.every_video(job.data.train, job.settings.options, 0, _MEASURED_VIDEOS)
    for batch in _batches(job, samples, pool, stop, "measuring tokens"):
        tokens = batch["tokens"].flatten(0, -2).double()
        sums += batch["weight"] * torch.stack([torch.ones_like(tokens[0]), tokens.mean(0), tokens.square().mean(0)])
    count, total, squares = torch.tensor(job.world.gather(sums.tolist()), dtype=torch.float64).sum(dim=0)
    mean, mean_square = total / count.clamp(min=1), squares / count.clamp(min=1)
    variance = (mean_square - mean.square()).clamp(min=_LEAST_VARIANCE)
    return {"standardise.offset": mean.float(), "standardise.scale": variance.rsqrt().float()}


def _batches(job: Job, samples: Samples, pool: Pool, stop: Stop, title: str, only_new: bool = False) -> Iterator[Batch]:
    """This rank's videos, one at a time. With `only_new`, those whose tokens are kept already are left out."""
    full, order, world = job.plan.schedule.full, samples.source.order, job.world
    places = Split(len(order), world.size, 1).micro_batches(world.rank)
    slices = [Slice(0, len(order), place, full.frames, full.size) for place in places if place]
    if only_new:
        slices = [part for part in slices if not _is_kept(samples, part)]
    steps = int(world.largest([len(slices)])[0])
    with Loader(samples, slices, pool, loader_clips(1, job.plan.machine.workers), world.device) as loader:
        for number in range(steps):
            batch = None
            try:
                batch = loader.next(give_up=stop.asked) if number < len(slices) else None
            except UserError as error:
                stop.fail(str(error))
            if stop.agreed():
                return
            job.console.bar(title, number + 1, steps)
            if batch:
                yield batch.tensors


def _is_kept(samples: Samples, part: Slice) -> bool:
    assert samples.encoder
    (place,) = part.places
    return all(map(samples.encoder.has, samples.requests(part, place, samples.source.order.video(place))))

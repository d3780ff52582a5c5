"""Videos of moving shapes, for the demonstration and for tests. Their class is the direction of motion."""

import csv
import io
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from dsvideo.system.outputs import claiming

DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
FPS = 12
EVENTS_LIST = "events.csv"
EVENT_SECONDS = (4, 10)  # the shortest and the longest


class Event(NamedTuple):
    """A stretch of a recording in which the shapes move one way."""

    video: str  # the recording's name in its folder
    start_time: float
    end_time: float
    label: str


def write_motion_videos(folder: Path, count: int, *, seed: int = 0, size: int = 64, frames: int = 24) -> None:
    """Write `count` videos into a folder per class, leaving alone those that are there."""
    for number in range(count):
        name, direction = list(DIRECTIONS.items())[number % len(DIRECTIONS)]
        path = folder / name / f"{number:04d}.mp4"
        if path.exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        positions = np.arange(frames)[:, None] * np.array(direction)
        partial = path.with_name(f".{path.name}.{socket.gethostname()}.partial")  # Hosts may share the folder.
        _encode(partial, _draw(np.random.default_rng((seed, number)), positions, size), size)
        partial.replace(path)


def write_recordings(
    folder: Path | str, count: int, *, seconds: int = 60, seed: int = 0, size: int = 64, pauses: bool = False
) -> list[Event]:
    """Write `count` recordings in which the motion turns every few seconds, and the list of their events.

    Events begin on whole seconds. With `pauses` the shapes also stand still, which is no event, and the list is laid
    out as BORIS exports aggregated events.
    """
    folder = Path(folder)
    names = [f"recording_{number:03d}.mp4" for number in range(count)]
    all_events = []
    with claiming("generate", [folder / name for name in (EVENTS_LIST, *names)]) as outputs:
        for number, name in enumerate(names):
            events = list(_schedule(np.random.default_rng((seed, number, 1)), name, seconds, pauses))
            with outputs.staging(folder / name) as partial:
                _encode(partial, _play(events, (seed, number, 2), size), size, f"keyint={2 * FPS}")
            all_events += [event for event in events if event.label]
        text = io.StringIO()
        csv.writer(text).writerows(_as_boris(all_events, seconds) if pauses else [Event._fields, *all_events])
        outputs.write_text(folder / EVENTS_LIST, text.getvalue())
    return all_events


def _as_boris(events: list[Event], seconds: int) -> Iterator[tuple[object, ...]]:
    yield (
        "Observation id",
        "Media duration (s)",
        "Subject",
        "Behavior",
        "Behavior type",
        "Start (s)",
        "Stop (s)",
        "Media file name",
    )
    for video, start, end, label in events:
        yield Path(video).stem, seconds, "No focal subject", label, "STATE", start, end, video


def _schedule(rng: np.random.Generator, video: str, seconds: int, pauses: bool) -> Iterator[Event]:
    shortest, longest = EVENT_SECONDS
    start, label = 0, ""
    while start < seconds:
        rests = pauses and label and rng.random() < 0.6
        label = "" if rests else str(rng.choice([name for name in DIRECTIONS if name != label]))
        end = start + int(rng.integers(shortest, longest + 1))
        if seconds - end < shortest:
            end = seconds
        yield Event(video, float(start), float(end), label)
        start = end


def _play(events: list[Event], scene_seed: tuple[int, ...], size: int) -> Iterator[np.ndarray]:
    """The frames of one scene, drawn an event at a time."""
    position = np.zeros(2, int)
    for event in events:
        frames = round((event.end_time - event.start_time) * FPS)
        positions = position + np.arange(frames + 1)[:, None] * np.array(DIRECTIONS.get(event.label, (0, 0)))
        yield from _draw(np.random.default_rng(scene_seed), positions[:-1], size)
        position = positions[-1]


def _draw(rng: np.random.Generator, positions: np.ndarray, size: int) -> np.ndarray:
    """A frame for each of `positions`, which say how many steps down and to the right the shapes have moved.

    Shapes start anywhere and wrap around the edges, so no single frame tells which way they go.
    """
    y, x = np.indices((size, size)) / size
    angle = -np.pi / 2 + rng.uniform(-1.5, 1.5)  # The light comes from above, more or less.
    light = 0.5 + 0.7 * (np.cos(angle) * (x - 0.5) + np.sin(angle) * (y - 0.5))
    video = np.tile(light[..., None] * rng.uniform(90, 150, 3), (len(positions), 1, 1, 1))
    travelled = positions * rng.uniform(0.02, 0.03)
    for _ in range(3):
        centre = (rng.random(2) + travelled)[:, :, None, None]
        dy = np.abs((y - centre[:, 0] + 0.5) % 1 - 0.5)
        dx = np.abs((x - centre[:, 1] + 0.5) % 1 - 0.5)
        is_disc = rng.random() < 0.5
        distance = np.hypot(dy, dx) if is_disc else np.maximum(dy, dx)
        cover = np.clip((rng.uniform(0.1, 0.16) - distance) * size + 0.5, 0, 1)[..., None]
        video += cover * (rng.uniform(150, 255, 3) - video)
    return video.round().astype(np.uint8)


def _encode(path: Path, frames: Iterable[np.ndarray], size: int, x264_params: str = "") -> None:
    options = {"qp": "0", "preset": "ultrafast", "threads": "1", "x264-params": x264_params}
    with av.open(f"file:{path}", "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=FPS, options=options)
        stream.codec_context.width = stream.codec_context.height = size
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())

"""CPU time per pretraining clip, against the original VideoMAE's way of making one.

python benchmarks/decoding.py [VIDEO ...]    generated videos by default; needs decord for the baseline
python benchmarks/decoding.py --memory       a worker's memory over 10,000 clips
python benchmarks/decoding.py --long         clips and windows of hour-long recordings, against ten-second ones

A clip is 16 frames at stride 4, cropped to 224 x 224. The original's way is to decode full-size frames with decord,
resize each with Pillow and normalise in float32. All ways take the same 40 windows and crops, interleaved in one
process, and the ratios vary by some 5% between runs and CPUs. The figures in docs/data.md are of R6llTwEh07w.mp4, from
torchvision's test videos, and jesse_dance.mp4, which has one keyframe, from the examples of OpenGVLab's Ask-Anything.
Their clips differ from the original's by under 0.2 of 255 on average. The generated videos are cheaper to decode.

--long takes 400 clips in random order from 200 recordings, each of which repeats ten seconds of prepared 340 x 256
video with sound. They are hard links, so a cold or remote disk is not measured.

--memory follows one worker through tiny MP4, MKV, MPEG-TS and AVI files, with both decoders. It should not grow.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
import psutil
import torch
from PIL import Image

from dsvideo.data.decode.pool import Pool
from dsvideo.data.decode.read import read_frames
from dsvideo.data.sampling.augment import MEAN, STD, multiscale_box
from dsvideo.data.sampling.clips import ClipSpec, pretrain_clips, timed_windows
from dsvideo.data.tools.transcode import transcode
from dsvideo.data.video import Video

SPEC = ClipSpec(num_frames=16, sampling_rate=4, input_size=224)


def original_clip(video: Video, seed: tuple[int, ...]) -> torch.Tensor:
    """Full-size decord frames, cropped and resized one by one in Pillow, then normalised in float32."""
    import decord

    # The same draws as pretrain_clips, so that both decode the same frames and cut the same box.
    window, crop = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    reader = decord.VideoReader(video.path, num_threads=1)
    start = window.integers(max(0, len(reader) - SPEC.span) + 1)
    indices = np.arange(start, start + SPEC.span, SPEC.sampling_rate).clip(max=len(reader) - 1)
    images = [Image.fromarray(frame) for frame in reader.get_batch(indices).asnumpy()]
    size = SPEC.input_size
    left, top, width, height = multiscale_box(*images[0].size, size, crop)
    box = left, top, left + width, top + height
    images = [image.crop(box).resize((size.width, size.height), Image.Resampling.BILINEAR) for image in images]
    clip = torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(3, 0, 1, 2).contiguous().float()
    mean, std = (torch.tensor(values, dtype=torch.float32).view(3, 1, 1, 1) for values in (MEAN, STD))
    return clip.sub_(mean).div_(std)


def generate(path: Path, width: int, height: int, frames: int) -> Path:
    """A texture that pans and zooms, encoded with x264's default group of pictures."""
    noise = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)
    texture = Image.fromarray(noise)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 30, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = width, height
        for step in np.linspace(0, 1, frames):
            box = 20 * step, 12 * step, 80 + 48 * step, 60 + 36 * step
            image = texture.resize((width, height), Image.Resampling.BILINEAR, box)
            file.mux(stream.encode(av.VideoFrame.from_image(image)))
        file.mux(stream.encode())
    return path


def compare(path: Path, folder: Path, clips: int) -> None:
    video, copy = Video(str(path)), folder / "prepared.mp4"
    start = time.process_time()
    with copy.open("wb") as file:
        transcode(video, file, 256)
    encoding = time.process_time() - start
    _, height, width, _ = read_frames(video, lambda frames: [0]).shape
    ways: dict[str, Callable] = {
        "original": partial(original_clip, video),
        "dsvideo": partial(pretrain_clips, video, SPEC),
        "dsvideo, decord": partial(pretrain_clips, video, SPEC.but(decoder="decord")),
        "dsvideo, prepared": partial(pretrain_clips, Video(str(copy)), SPEC),
        "dsvideo, 4 samples": partial(pretrain_clips, video, SPEC, repeats=4),
    }
    theirs = ways["original"]((0,)).numpy().T * STD + MEAN
    errors = {name: np.abs(way((0,))[0].T - theirs).mean() for name, way in list(ways.items())[1:]}
    seconds = dict.fromkeys(ways, 0.0)
    for seed in range(clips):
        for name, way in ways.items():  # interleaved, so that other load weighs on all alike
            start = time.process_time()
            made = way((seed,))
            seconds[name] += (time.process_time() - start) / (len(made) if made.ndim == 5 else 1)
    sizes = f"{path.stat().st_size // 1000} -> {copy.stat().st_size // 1000} kB"
    print(f"\n{path.name}: {width} x {height}")
    print(f"prepare: {encoding:.1f} CPU-s, {sizes}")
    print(f"{'':<18}{'CPU-ms a clip':>14}{'speed':>8}{'pixel difference':>18}")
    for name, total in seconds.items():
        speed = seconds["original"] / total
        print(f"{name:<18}{1000 * total / clips:>14.1f}{speed:>7.1f}x{errors.get(name, 0):>18.2f}")


def watch_memory(folder: Path, clips: int) -> None:
    videos = [Video(str(generate(folder / f"a.{kind}", 64, 48, 24))) for kind in ("mp4", "mkv", "ts", "avi")]
    specs = [
        ClipSpec(num_frames=8, sampling_rate=2, input_size=32, decoder=decoder)
        for decoder in ("auto", "auto", "decord")
    ]
    with Pool(1) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        for seed in range(1, clips + 1):
            pool.submit(pretrain_clips, videos[seed % 4], specs[seed % 3], (seed,)).result()
            if seed % max(1, clips // 10) == 0:
                print(f"{seed:>6} clips {worker.memory_info().rss / 2**20:6.1f} MiB {worker.num_fds()} files")


def add_sound(source: Path, path: Path) -> Path:
    """Ten seconds of AAC beside the picture, because a real recording's index lists its sound too."""
    with av.open(source) as old, av.open(path, "w") as new:
        picture, sound = new.add_stream_from_template(old.streams.video[0]), new.add_stream("aac", 48_000)
        for packet in old.demux():
            if packet.size:
                packet.stream = picture
                new.mux(packet)
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 466 * 1024), np.float32), "fltp", "stereo")
        silence.sample_rate, silence.pts = 48_000, 1024
        new.mux(sound.encode(silence) + sound.encode())
    return path


def loop(source: Path, path: Path, seconds: int) -> Path:
    """A ten-second file over and over, so that a clip of any length of it has the same frames to decode."""
    with av.open(path, "w") as new:
        with av.open(source) as old:
            streams = [new.add_stream_from_template(stream) for stream in old.streams]
        for start in range(0, seconds, 10):
            with av.open(source) as old:
                for packet in old.demux():
                    if packet.size:
                        shift = int(start / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = streams[packet.stream_index]
                        new.mux(packet)
    return path


def cpu_ms(function: Callable, *args: object) -> float:
    start = time.process_time()
    function(*args)
    return 1000 * (time.process_time() - start)


def compare_long(folder: Path, recordings: int, clips: int) -> None:
    """The recordings are hard links, so the disk is warm. Each name is still scanned and cached on its own."""
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    with (folder / "silent.mp4").open("wb") as file:  # The cheaper the frames, the more the length would show.
        transcode(Video(str(generate(folder / "source.mp4", 340, 256, 300))), file, 256)
    source = add_sound(folder / "silent.mp4", folder / "sound.mp4")
    kinds = ("mp4", "mkv")
    short = {kind: Video(str(loop(source, folder / f"short.{kind}", 10))) for kind in kinds}
    hours = {kind: loop(source, folder / f"hour.{kind}", 3600) for kind in kinds}
    videos = []
    for number in range(recordings):
        kind = kinds[number % len(kinds)]
        (folder / f"{number}.{kind}").hardlink_to(hours[kind])
        videos.append((kind, Video(str(folder / f"{number}.{kind}"))))

    costs = defaultdict(list)
    for kind, video in videos:
        costs[kind, "an hour, first use"].append(cpu_ms(pretrain_clips, video, SPEC, (0,)))
    order = [videos[number] for number in np.random.default_rng(0).integers(recordings, size=clips)]
    for seed, (kind, video) in enumerate(order):
        costs[kind, "ten seconds"].append(cpu_ms(pretrain_clips, short[kind], SPEC, (seed,)))
        costs[kind, "an hour"].append(cpu_ms(pretrain_clips, video, SPEC, (seed,)))
    for first in range(0, 40, 4):
        for kind, video in videos[: len(kinds)]:
            costs[kind, "window of ten seconds"].append(cpu_ms(timed_windows, short[kind], SPEC, 0, 4) / 4)
            costs[kind, "early window of an hour"].append(cpu_ms(timed_windows, video, SPEC, first, 4) / 4)
            costs[kind, "late window of an hour"].append(cpu_ms(timed_windows, video, SPEC, 1600 + first, 4) / 4)
    print(f"{recordings} recordings{'CPU-ms a clip':>29}{'of ten seconds':>16}")
    for (kind, name), values in sorted(costs.items()):
        print(
            f"{kind} {name:<25}{np.mean(values):>14.1f}{np.mean(values) / np.mean(costs[kind, 'ten seconds']):>15.2f}x"
        )
    cached = sum(file.stat().st_size for file in (folder / "cache").rglob("*") if file.is_file())
    print(f"cache: {cached / recordings / 1e6:.1f} MB an hour")

    with Pool(1) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        for count, (_, video) in enumerate(videos, 1):
            pool.submit(pretrain_clips, video, SPEC, (count,)).result()
            if count % max(1, recordings // 5) == 0:
                print(f"a worker after {count:>4} recordings: {worker.memory_info().rss / 2**20:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("videos", nargs="*", type=Path)
    parser.add_argument("--clips", type=int, help="default 40, 400 with --long, or 10,000 with --memory")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--recordings", type=int, default=200, help="with --long; each takes a second to scan")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.memory:
            watch_memory(folder, args.clips or 10_000)
            return
        if args.long:
            compare_long(folder, args.recordings, args.clips or 400)
            return
        for path in args.videos or [
            generate(folder / "small.mp4", 340, 256, 300),
            generate(folder / "720p.mp4", 1280, 720, 240),
        ]:
            compare(path, folder, args.clips or 40)


if __name__ == "__main__":
    main()

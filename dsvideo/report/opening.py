"""The top of the page: each model's scores beside their baselines, its confusion matrix and its worst mistakes."""

import base64
import io
import shlex
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dsvideo.data.decode.read import read_frames
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo
from dsvideo.report.markup import card, label, table
from dsvideo.report.results import Mistake, Result
from dsvideo.report.runs import Run
from dsvideo.scores import Score

_STRIP_FRAMES = 6
_FRAME_SIDE = 200  # pixels
_MOST_CLASSES = 20


def section(run: Run, result: Result) -> Iterator[str]:
    yield f'<section class="result"><h2>{label(run)}</h2><p class="note">On {escape(result.source)}.</p>'
    tiles = "".join(_tile(score, result.scores) for score in result.problem.shown(result.scores))
    yield f'<div class="tiles">{tiles}</div>'
    yield from (f'<p class="note poor">{escape(caveat)}</p>' for caveat in result.caveats)
    if not result.evaluated:
        folder = shlex.quote(str(run.path))
        command = escape(f"dsvideo evaluate --weights {folder} --output_dir {folder}")
        yield f'<p class="note">To see each class and the worst mistakes here, run <code>{command}</code></p>'
    yield '<div class="grid">'
    yield card("Confusion matrix", "each row is a true class", _confusion(result.confusion))
    yield _class_card(result)
    yield "</div>"
    if result.mistakes:
        mistakes = "".join(map(_mistake, result.mistakes))
        caption = "a wrong label often shows up here, as well as a wrong model"
        yield card("The most confident mistakes", caption, f'<div class="mistakes">{mistakes}</div>')
    yield "</section>"


def _tile(score: Score, scores: dict[str, Any]) -> str:
    remarks = []
    if interval := scores.get(f"{score.key}_interval"):
        low, high = map(score.form.format, interval)
        remarks.append(f"<small>95% interval {low} to {high}</small>")
    baseline = score.baseline_in(scores)
    if baseline is not None:
        remarks.append(f"<small>{score.guess} gets <b>{score.form.format(baseline)}</b></small>")
    if not score.beats_baseline(scores):
        remarks.append('<small class="poor">no better than the baseline</small>')
    elif interval and baseline is not None and interval[0] <= baseline:
        remarks.append('<small class="poor">the interval includes the baseline</small>')
    value = score.form.format(scores[score.key])
    return f"<div><span>{escape(score.title)}</span><strong>{value}</strong>{''.join(remarks)}</div>"


def _confusion(path: Path | None) -> str:
    if path is None:
        return ""
    try:
        with Image.open(path) as picture:
            return _image(picture.convert("RGB"), "PNG", "the confusion matrix")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return f'<p class="note">{escape(str(path))} is damaged.</p>'


def _class_card(result: Result) -> str:
    problem = result.problem
    rows = problem.hardest(result.per_class, _MOST_CLASSES)
    caption = "in per cent" if problem.gives_probabilities else "errors are in each number's own unit"
    caption += (
        ", hardest first" if len(rows) == len(result.per_class) else f", the hardest of {len(result.per_class):,}"
    )
    cells = [[escape(row["class"]), *problem.class_cells(row)] for row in rows]
    headings = ["", *(key.replace("_", " ") for key in problem.class_columns)]
    title = "Each class" if problem.gives_probabilities else "Each number"
    return card(title, caption, table("classes", headings, cells) if rows else "")


def _mistake(mistake: Mistake) -> str:
    truth, answer = escape(mistake.label or "no label"), escape(mistake.prediction)
    words = f"<p>labelled <b>{truth}</b>, predicted <b>{answer}</b></p>"
    return f"<div>{words}{_strip(mistake.video)}<small>{escape(_name(mistake.video))}</small></div>"


def _name(video: Video) -> str:
    name = str(Path(*Path(video.path).parts[-2:]))
    if video.end_time is not None:
        return f"{name}, {video.start_time:g} to {video.end_time:g} s"
    if video.total is not None:
        return f"{name}, frames {video.start} to {video.start + video.total}"
    return name


def _strip(video: Video) -> str:
    def spread(count: int) -> list[int]:
        return [(2 * number + 1) * count // (2 * _STRIP_FRAMES) for number in range(_STRIP_FRAMES)]

    def shrink(frame: np.ndarray) -> np.ndarray:
        image = Image.fromarray(frame)
        image.thumbnail((_FRAME_SIDE, _FRAME_SIDE))
        return np.asarray(image)

    try:
        frames = read_frames(video, spread, transform=shrink)
    except UnreadableVideo as error:
        return f'<p class="note">No frames, because {escape(error.reason)}.</p>'
    images = [_image(Image.fromarray(frame), "JPEG", f"frame {number}") for number, frame in enumerate(frames, 1)]
    return f'<div class="strip">{"".join(images)}</div>'


def _image(picture: Image.Image, kind: str, description: str) -> str:
    data = io.BytesIO()
    picture.save(data, kind)
    return (
        f'<img alt="{description}" src="data:image/{kind.lower()};base64,{base64.b64encode(data.getvalue()).decode()}">'
    )

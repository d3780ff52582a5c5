"""Which column of a table is the path, the label, the split, or an end of a range."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from dsvideo.data.texts import escape, unescape
from dsvideo.errors import UserError, did_you_mean
from dsvideo.settings.reading import Reading, Unit
from dsvideo.system.text import as_typed

# Headings are compared in lower case, without spaces or punctuation. Of several for one role, the first here wins.
HEADINGS = {
    "path": "path videopath filepath filename file videofile videoname video framedir folder clip youtubeid videoid "
    "name id mediafilepath mediafilename mediafile videofilename clippath clipname recording recordingid",
    "label": "template label labels labelid classid classindex target",
    "class": "class classname labelname category action",
    "behavior": "behavior behaviour event",
    "offset": "offset",
    "total": "total totalframes totalframe numframes frames",
    "split": "split subset set partition",
}
WRITTEN_HEADINGS = ("path", "label", "class", "offset", "total")  # How a list that dsvideo wrote begins.
_PREDICTED = {"path", "start", "end", "label", "probability"}  # The headings of predict's events, in seconds.
_RENAMED = "original_"  # In such a list, this stands before a heading that would be given a role.

_RANGE = re.compile(
    r"""
    (?:temporalsegment|segment|clip|event|action)?
    (?:(?P<time_before>timestamp|time|t)|(?P<frame_before>frame))?
    (?:(?P<start>start|begin|onset|from|first(?=frame))
      |(?P<end>end|stop|finish|offset|to|last(?=frame))
      |(?P<duration>duration|dur|length))
    (?P<time>timestamp|timecode|time|ts)?
    (?:in)?
    (?:(?P<frame>frames?(?:number|index|idx|no|id)?|index|idx)
      |(?P<seconds>seconds?|secs?|s|ss(?:msec|ms)?)
      |(?P<clock>(?:h?h)?m?mss(?:msec|ms)?|minsecs?)
      |(?P<milliseconds>milliseconds?|millis|msecs?|ms)
      |(?P<minutes>minutes?|mins?))?
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Header:
    path: str
    path_place: int
    others: tuple[str, ...]  # The other headings in their order, each different and none blank.
    roles: dict[str, str]
    label_columns: tuple[str, ...] = ()  # Those that --label_column names, if it names several.
    written_by_us: bool = False
    range_columns: tuple[str, ...] = ()  # Those that --start_column and --end_column name.
    from_tool: bool = False  # A reader of annotations made the table, and chose its other columns.

    @property
    def is_predicted(self) -> bool:
        return {self.path, *self.others} >= _PREDICTED


TAIL = "tail"  # A list without a header has this one column: what follows the name on each line.
NO_HEADER = Header("", 0, (TAIL,), {TAIL: TAIL})


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", as_typed(heading).lower())


def find_heading(wanted: str, headings: Iterable[str]) -> str | None:
    """The heading that the user means, who may have typed it in another case or with other punctuation."""
    headings = list(headings)
    alike = [heading for heading in headings if plain(heading) == plain(wanted)]
    renamed = [heading for heading in headings if plain(restored(heading)) == plain(restored(wanted))]
    return wanted if wanted in alike else next(iter(alike or renamed), None)


def written_heading(heading: str) -> str:
    """The heading of another column in a list that dsvideo writes."""
    bare = re.sub(f"^({_RENAMED})+", "", heading)
    has_role = range_role(bare) or any(first_of(role, [bare]) for role in ("label", "class", "offset", "total"))
    return _RENAMED + heading if has_role or bare in ("path", "split") else escape(heading)


def restored(heading: str) -> str:
    before = heading.removeprefix(_RENAMED)
    return before if written_heading(before) == heading else unescape(heading)


def path_heading(words: Sequence[str], reading: Reading) -> str | None:
    """The heading of the videos' column. None means that `words` are no header."""
    if reading.path_column and not _written_by_us(words):
        return find_heading(reading.path_column, words)
    return first_of("path", words)


def is_known(heading: str) -> bool:
    return any(first_of(role, [heading]) for role in HEADINGS) or range_role(heading) is not None


def range_role(heading: str) -> str | None:
    """One of start, end and duration, followed by _frame or _time where the heading gives the unit."""
    match = _RANGE.fullmatch(plain(heading))
    if not match or plain(heading) == "offset":
        return None
    edge = next(edge for edge in ("start", "end", "duration") if match[edge])
    if match["frame"] or match["frame_before"]:
        return f"{edge}_frame"
    if any(match[part] for part in ("time_before", "time", "clock", "seconds", "milliseconds", "minutes")):
        return f"{edge}_time"
    return edge


def stated_unit(heading: str) -> Unit | Literal["clock"] | None:
    """The unit that a heading names. A clock is one such as mm:ss, which says nothing about plain numbers."""
    match = _range_words(heading)
    if match["clock"]:
        return "mm.ss" if re.search(r"(?i)(?<![a-z:.])(m?m|min)\.(ss|secs?)\b", heading) else "clock"
    if match["frame"] or match["frame_before"]:
        return "frames"
    return next((unit for unit in get_args(Unit) if match.groupdict().get(unit)), None)


def _range_words(heading: str) -> re.Match[str]:
    """What `_RANGE` makes of a heading's last words, as of bout_start_ms, or else of its very last, as of in_ms."""
    words = [*map(plain, re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", heading.rstrip(" )]")))]
    endings = ["".join(words[first:]) for first in range(len(words))]
    last = "" if words[-1] == "min" else words[-1]  # That of t_min is no unit.
    return next(filter(None, map(_RANGE.fullmatch, [*endings, f"start{last}", "start"])))


def read_header(source: Path, words: Sequence[str], reading: Reading) -> Header:
    headings = distinct(words)
    path = path_heading(headings, reading)
    if path is None and not reading.path_column:
        shown = ", ".join(headings)[:200]
        raise UserError(f'{source} has no column "path". Name the videos\' column with --path_column: {shown}.')
    path = path or named_column(source, "--path_column", reading.path_column or "", headings)
    others = tuple(heading for heading in headings if heading != path)
    written_by_us, with_roles, nameable = _written_by_us(headings), others, others
    if written_by_us:  # The other columns get their headings back, unless the list uses those itself.
        with_roles = tuple(heading for heading in others if not heading.startswith((_RENAMED, "'")))
        others = tuple(heading if restored(heading) in headings else restored(heading) for heading in others)
        nameable = tuple(name for name in others if name not in (*WRITTEN_HEADINGS, "start_time", "end_time"))
    labels = _label_columns(source, nameable, reading.label_column, optional=written_by_us)
    named = _range_columns(source, nameable, reading, optional=written_by_us)
    roles = _roles([heading for heading in with_roles if heading not in (*labels, *named.values())])
    for role, heading in named.items():
        rivals = ("start", "offset") if role.startswith("start") else ("end", "duration", "total")
        roles = {other: name for other, name in roles.items() if not other.startswith(rivals)} | {role: heading}
    # Pretraining runs of earlier releases know their list by a fingerprint without these labels.
    if (behavior := roles.pop("behavior", None)) and "class" not in roles and reading.needs_labels is not False:
        has_starts = any(role.startswith("start") for role in roles)
        roles = {"label": behavior} | roles if has_starts or plain(behavior) != "event" else roles
    if labels:
        roles.pop("label", None)
        roles.pop("class", None)
    if len(labels) == 1:
        roles["label"], labels = labels[0], ()
    return Header(path, headings.index(path), others, roles, labels, written_by_us, tuple(named.values()))


def _roles(headings: Sequence[str]) -> dict[str, str]:
    candidates = {role: first_of(role, headings) for role in HEADINGS if role != "path"}
    roles = {role: heading for role, heading in candidates.items() if heading}
    for heading in sorted(headings, key=lambda heading: "offset" in plain(heading)):  # "Stop" is the surer end.
        role = range_role(heading)
        if role:
            roles.setdefault(role, heading)
    # An offset is where a range ends if there is an onset, and otherwise where it starts.
    starts = [plain(heading) for role, heading in roles.items() if role.startswith("start")]
    if "offset" in roles and any("onset" in start for start in starts):
        roles.setdefault("end", roles.pop("offset"))
    for unit in ("frame", "time"):
        if not starts and "offset" in plain(roles.get(f"end_{unit}", "")):
            roles[f"start_{unit}"] = roles.pop(f"end_{unit}")
    return roles


def _label_columns(source: Path, headings: Sequence[str], wanted: str | None, optional: bool) -> tuple[str, ...]:
    """They are `optional` in a list that dsvideo wrote, which has moved a single column to "label"."""
    if not wanted:
        return ()
    names = [wanted] if find_heading(wanted, headings) else [name.strip() for name in wanted.split(",")]
    if optional and not all(find_heading(name, headings) for name in names):
        return ()
    return tuple(dict.fromkeys(named_column(source, "--label_column", name, headings) for name in names))


def _range_columns(source: Path, headings: Sequence[str], reading: Reading, optional: bool) -> dict[str, str]:
    """The columns that the flags name, by their roles."""
    roles = {}
    for edge, name in (("start", reading.start_column), ("end", reading.end_column)):
        if name and (find_heading(name, headings) or not optional):
            heading = named_column(source, f"--{edge}_column", name, headings)
            words = _range_words(heading)
            _, underscore, unit = (range_role(words[0]) or "").partition("_")
            roles[("duration" if edge == "end" and words["duration"] else edge) + underscore + unit] = heading
    return roles


def named_column(source: Path, flag: str, name: str, headings: Sequence[str]) -> str:
    if heading := find_heading(name, headings):
        return heading
    hint = did_you_mean(name, headings)
    raise UserError(f'{flag}: {source} has no column "{name}".{hint} It has: {", ".join(headings)[:300]}.')


def first_of(role: str, headings: Sequence[str]) -> str | None:
    by_spelling = {plain(heading): heading for heading in reversed(headings)}
    return next((by_spelling[word] for word in HEADINGS[role].split() if word in by_spelling), None)


def _written_by_us(headings: Sequence[str]) -> bool:
    return tuple(headings[: len(WRITTEN_HEADINGS)]) == WRITTEN_HEADINGS


def distinct(words: Sequence[str]) -> list[str]:
    headings: dict[str, None] = {}
    for number, word in enumerate(words, 1):
        heading = word.strip().removeprefix("# ") or f"column {number}"
        while heading in headings:
            heading = f"{heading} (column {number})"
        headings[heading] = None
    return list(headings)

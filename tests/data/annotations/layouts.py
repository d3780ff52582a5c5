"""Writes the same events as each tool would. An event is its start and end in milliseconds, and its label."""

import json
from itertools import accumulate

FAR = "D:\\lab 2\\"  # The folder of the videos on the computer that made the export.


def lines(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\r\n" for row in rows)


def marks(events, offset=0):
    edges = [(start, "START", label) for start, _, label in events] + [(end, "STOP", label) for _, end, label in events]
    return [((time + offset) / 1000, status, label) for time, status, label in sorted(edges)]


def clock(milliseconds):
    return f"00:{milliseconds // 60_000:02}:{milliseconds % 60_000 / 1000:06.3f}"


def playing(files, milliseconds):
    """The file that is on show, of `files` with their lengths in seconds."""
    return FAR + list(files)[sum(1000 * end <= milliseconds for end in [*accumulate(files.values())][:-1])]


def boris_project(events, files, offset=0, /, more=None, **observation):
    occurrences = [[time, "m1", label, "", "", 7] for time, _, label in marks(events, offset)]
    observation = {
        "type": "MEDIA",
        "file": {"1": [FAR + name for name in files], "2": []},
        "time offset": offset / 1000,
        "media_info": {"length": {FAR + name: length for name, length in files.items()}},
        "events": occurrences,
        **observation,
    }
    codes = {"groom": "State event", "rear": "State event with coding map", "jump": "Point event"}
    behaviors = {str(place): {"code": code, "type": kind} for place, (code, kind) in enumerate(codes.items())}
    return json.dumps({"observations": {"day": observation, **(more or {})}, "behaviors_conf": behaviors})


def boris7_tabular(events, files, offset=0):
    block = [["Observation id", "day"], [], ["Media file(s)"], *(["Player #1", FAR + name] for name in files)]
    block += [["Player #2", "side.mp4"], [], ["Time offset (s)", offset / 1000], ["variable", "value"], ["cage", "c1"]]
    header = ["Time", "Media file path", "Total length", "FPS", "Subject", "Behavior", "Comment", "Status", ""]
    rows = [
        [time, playing(files, 1000 * time - offset), sum(files.values()), 25, "m1", label, "", "", status]
        for time, status, label in marks(events, offset)
    ]
    return lines([*block, [], header, *rows])


def boris7_aggregated(events, files):
    header = "Observation id,Media file,Total length,Subject,Behavior,Behavior type,Start (s),Stop (s),Duration (s)"
    rows = [
        ["day", playing(files, start), sum(files.values()), "m1", label, "STATE", start / 1000, end / 1000, "NA"]
        for start, end, label in events
    ]
    return lines([header.split(","), *rows], "\t")


def _boris8(files, offset):
    headings = ["Observation id", "Source", "Time offset (s)", "Media duration (s)", "Subject", "Behavior"]
    source = f"player #1:{';'.join(FAR + name for name in files)}|player #2:side.mp4"
    return headings, ["day", source, offset / 1000, ";".join(map(str, files.values())) + "|99", "m1"]


def boris8_tabular(events, files, offset=0):
    headings, cells = _boris8(files, offset)
    rows = [[*cells, label, status, time, "Not found"] for time, status, label in marks(events, offset)]
    return lines([[*headings, "Behavior type", "Time", "Media file name"], *rows])


def boris8_aggregated(events, files, offset=0):
    headings, cells = _boris8(files, offset)
    rows = [
        [*cells, label, "STATE", (start + offset) / 1000, (end + offset) / 1000, playing(files, start)]
        for start, end, label in events
    ]
    return lines([[*headings, "Behavior type", "Start (s)", "Stop (s)", "Media file name"], *rows], "\t")


def eaf(events, origin=0, tiers=""):
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}_{edge}" TIME_VALUE="{event[edge] - origin}"/>'
        for n, event in enumerate(events)
        for edge in (0, 1)
    )
    annotations = "".join(
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{n}" TIME_SLOT_REF1="t{n}_0" TIME_SLOT_REF2="t{n}_1">'
        f"<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
        for n, (_, _, label) in enumerate(events)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?><ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///a.wav"/>'
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/lab%202/%61.mp4" TIME_ORIGIN="{origin}"/></HEADER>'
        f'<TIME_ORDER>{slots}</TIME_ORDER><TIER TIER_ID="acts">{annotations}</TIER><TIER TIER_ID="default"/>{tiers}'
        "</ANNOTATION_DOCUMENT>"
    )


def elan_columns(events):
    header = ["Anfangszeit - hh:mm:ss.ms", "Anfangszeit - ss.msec", "Dauer - hh:mm:ss.ms", "Dauer - ss.msec"]
    rows = [[clock(a), a / 1000, clock(b - a), (b - a) / 1000, label, "", "a.eaf"] for a, b, label in events]
    return lines(
        [[*header, "acts", "place", "Datei"], [clock(0), 0, clock(99_000), 99, "", "cage", "a.eaf"], *rows], "\t"
    )


def elan_rows(events):
    rows = [["acts", "01", clock(a), a, clock(b), b, clock(b - a), b - a, label] for a, b, label in events]
    return lines([['"#file:///D:/lab%202/a.mp4 -- offset: 0"'], *rows], "\t")


def elan_milliseconds(events):
    return lines([["acts", "", start, end, label, "a.eaf", FAR + "a.eaf"] for start, end, label in events])


def observer(events):
    header = ["Time_Absolute_hms", "Time_Relative_hms", "Time_Relative_sf", "Observation", "Behavior", "Event_Type"]
    rows = [["10:00:00", "0:00:00", time, "a", label, f"State {edge.lower()}"] for time, edge, label in marks(events)]
    return lines([header, *rows], ";").replace(".", ",")


def own_log(events):
    rows = [[status.title(), "a.mp4", round(1000 * time), label] for time, status, label in marks(events)]
    return lines([["what", "video", "time_ms", "label"], *reversed(rows)])


BORIS = [boris_project, boris7_tabular, boris8_tabular, boris8_aggregated]
OTHERS = [eaf, elan_columns, elan_rows, elan_milliseconds, observer, own_log]

"""What `prepare` and `check --write_clean` write reads as the original does, whatever its kind of label."""

import csv
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsvideo.cli import main
from dsvideo.data.lists.read import read_index
from dsvideo.settings.reading import Reading
from tests.data.decode.films import write

SPLITS = ("train", "val", "test")
NAMES = ["walk", "ice skating", "=sum", "'tis", "é", "phase 2"]
NUMBERS = ["-1", "0", "1", "7", "4000", "-2.5", "4,25", "1700000000.25", "1700000001", "1e-3"]


def joined(words, divider):
    return st.lists(st.sampled_from(words), max_size=3, unique=True).map(divider.join)


# The kind of label, the headings that hold it, the cells under each, and whether --label_column must name them.
LABELS = [
    ("class", ["label"], st.sampled_from([*NAMES, "Lifting it, then dropping it", ""]), False),
    ("class", ["action"], st.sampled_from(NAMES), False),
    ("class", ["behaviour"], st.sampled_from(["0", "2", "5", "-1"]), True),
    *(("classes", ["labels"], joined(NAMES, divider).map(lambda cell: cell or "walk"), False) for divider in ",;|"),
    ("classes", ["label"], joined(["0", "1", "3"], " ").map(lambda cell: cell or "-1"), False),
    ("classes", ["label"], st.lists(st.sampled_from(NAMES), unique=True).map(str), False),
    ("classes", ["rain", "=wind"], st.sampled_from("01"), False),
    ("classes", ["go", "stop"], st.sampled_from("01"), True),
    ("numbers", ["label"], st.sampled_from(NUMBERS), False),
    ("numbers", ["label"], st.sampled_from(NUMBERS[:5]), False),
    ("numbers", ["label"], st.sampled_from(["-1 2", "0.5 -3", "1 1"]), False),
    ("numbers", ["length"], st.sampled_from(NUMBERS), True),
    ("numbers", ["total", "target"], st.sampled_from(NUMBERS), True),
]
RANGES = {(): lambda row: [], ("start_frame", "end_frame"): lambda row: [2 * row, 2 * row + 4]}
RANGES["Start (s)", "Stop (s)"] = lambda row: [f"0:0{row / 12:.2f}", round(row / 12 + 0.2, 3)]
OTHERS = {
    "subject": ["m1", "-m2", "'m3", 'a,"b"', "=1+1"],
    "fold": ["train", "test"],
    "original_frames": ["few", "many"],
}


@st.composite
def tables(draw, kind, label_headings, label_cells, needs_flag):
    range_headings = draw(st.sampled_from(list(RANGES)))
    splits = draw(st.sampled_from([(), SPLITS[:2], SPLITS[::2], SPLITS]))
    others = draw(
        st.lists(st.sampled_from([heading for heading in OTHERS if splits or heading != "fold"]), unique=True)
    )
    rows = [["video", *label_headings, *range_headings, *["split"][: len(splits)], *others]]
    for row in range(draw(st.integers(3, 5))):
        part = row % (len(splits) or 1)
        video = f"{part if range_headings else row}.mp4"
        labels = [draw(label_cells) for _ in label_headings]
        other_cells = [draw(st.sampled_from(OTHERS[heading])) for heading in others]
        rows.append([video, *labels, *RANGES[range_headings](row), *splits[part : part + 1], *other_cells])
    label_column = ",".join(label_headings) if needs_flag or draw(st.booleans()) else None
    return rows, Reading(label_kind=kind, label_column=label_column), splits


def meaning(source, reading, split):
    """Each row's label, footage and other cells. Numbers from one column may have any heading."""
    index = read_index([source], reading, split=split)
    labels = index.targets().tolist()
    if reading.label_kind != "numbers":
        labels = [{name for name, value in zip(index.classes, row, strict=True) if value == 1} for row in labels]
    elif "," in (reading.label_column or ""):
        labels.append(index.classes)
    footage = [(key, round(start, 5), round(end, 5)) for key, start, end in index.stretches.tolist()]
    return (
        labels,
        footage,
        {heading: list(column) for heading, column in index.columns.items() if not heading.startswith("cut_")},
    )


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for number in range(5):
        write(folder / f"{number}.mp4", 20, first=number, size=(16, 16))
    return folder


@pytest.mark.parametrize("labels", LABELS)
@settings(max_examples=4)
@given(data=st.data())
def test_reading_a_prepared_or_cleaned_copy_gives_the_rows_of_the_original(recordings, labels, data):
    (rows, reading, splits), needs_flag = data.draw(tables(*labels)), labels[-1]
    with tempfile.TemporaryDirectory() as name:
        source, out, clean = (Path(name, part) for part in ("list.csv", "out", "clean.csv"))
        with source.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        words = [str(source), "--data_root", str(recordings), "--num_workers", "0"]
        words += ["--label_column", reading.label_column] if needs_flag else []
        assert main(["prepare", *words, "--output_dir", str(out)]) == 0
        assert main(["check", *words, "--write_clean", str(clean)]) == 0
        assert {path.stem for path in out.glob("*.csv")} == set(splits or ["train"])
        for split in splits or ["train"]:
            expected = meaning(source, reading.but(data_root=str(recordings)), split)
            assert meaning(out, reading, split) == expected
            assert meaning(clean if split == "train" else clean.with_stem(f"clean_{split}"), reading, split) == expected

"""No score mixes in what the model was trained on, and the score that is shown is the score that is got."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsvideo import UserError, evaluate, finetune, load_model, predict, pretrain, read_clip
from dsvideo.data.footage import STRETCH, Footage
from dsvideo.data.tools.synthetic import write_motion_videos
from dsvideo.infer.held_out import find_test_set
from dsvideo.infer.options import EvaluateOptions
from dsvideo.runs.origins import Origins
from dsvideo.weights.files.native import read_metadata
from dsvideo.weights.load import open_weights
from tests.data.decode import films
from tests.train.runs import column
from tests.weights.tiny import CLASSIFIER, make, save

QUICK = {"recipe": "demo", "encoder_embed_dim": 16, "global_batch": 2, "max_steps": 1, "num_workers": 0}
ROWS = [
    (f"{video}.mp4", start, start + 0.5, "abc"[(video + number) % 3], f"s{video // 2}")
    for video in range(8)
    for number, start in enumerate((0, 0.5, 1.5))
]


def write_table(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([("video", "start_time", "end_time", "label", "subject"), *rows])
    return str(path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Eight recordings of two seconds, a link to each, their table, and a run on it that held out a quarter."""
    folder = tmp_path_factory.mktemp("study")
    write_motion_videos(folder / "made", 8, size=32)
    for path in folder.glob("made/*/*.mp4"):
        name = f"{int(path.stem)}.mp4"
        (folder / f"link {name}").symlink_to(shutil.copy(path, folder / name))
    finetune(**QUICK, data_path=write_table(folder / "events.csv", ROWS), val_share=0.25, output_dir=folder / "run")
    return folder


def find(weights, **flags):
    options = EvaluateOptions.checked({"weights": weights, **flags})
    return find_test_set(options, Origins(open_weights(options.weights), options.data_path))


def predictions():
    return csv.DictReader(Path("evaluation/predictions.csv").read_text().splitlines())


def ranges(test_set):
    return [(Path(video.path).name.removeprefix("link "), video.start_time, video.end_time) for video in test_set.index]


@settings(max_examples=40)
@given(
    rows=st.lists(st.sampled_from(ROWS), min_size=1, unique=True),
    shift=st.sampled_from([0, 0.25, 0.5]),
    prefix=st.sampled_from(["", "link "]),
)
def test_after_any_edit_of_the_table_no_scored_row_overlaps_a_trained_one(study, rows, shift, prefix):
    held_out = ranges(find(study / "run"))
    trained = [row[:3] for row in ROWS if row[:3] not in held_out]
    rows = [(name, start + shift, end + shift, *rest) for name, start, end, *rest in rows]
    table = write_table(study / "events.csv", [(prefix + name, *rest) for name, *rest in rows])
    assert ranges(find(study / "run")) == held_out and len(held_out) == 6

    unseen = [
        row[:3]
        for row in rows
        if not any(row[0] == name and row[1] < end and start < row[2] for name, start, end in trained)
    ]
    if unseen:
        found = find(study / "run", data_path=table)
        assert (ranges(found), found.trained_on) == (unseen, len(rows) - len(unseen))
    else:
        with pytest.raises(UserError, match="was trained on all"):
            find(study / "run", data_path=table)


stretches = st.lists(st.tuples(st.integers(1, 3), st.integers(0, 9), st.integers(1, 4))).map(
    lambda rows: np.array([(key, start, start + length) for key, start, length in rows], STRETCH)
)


@given(stretches, stretches, stretches)
def test_footage_is_the_union_of_its_stretches_also_after_storing(first, second, asked):
    footage = Footage.unpacked((Footage(first) | Footage(second)).packed())
    parts = [*first.tolist(), *second.tolist()]
    expected = [any(key == k and start < e and s < end for k, s, e in parts) for key, start, end in asked.tolist()]
    assert footage.overlaps(asked).tolist() == expected


def test_the_record_of_kinetics_is_small():
    whole_videos = np.zeros(240_000, STRETCH)
    whole_videos["key"], whole_videos["end"] = (
        np.random.default_rng(0).integers(2**64, size=240_000, dtype="u8"),
        np.inf,
    )
    assert len(Footage(whole_videos).packed()) < 2.5e6


def test_the_record_travels_with_the_weights_and_knows_prepared_copies_and_frames(dsvideo, study):
    table = write_table(study / "all.csv", ROWS)
    assert dsvideo("prepare", table, "--output_dir", "prepared", "--num_workers", 0)[0] == 0
    assert dsvideo("export", "--weights", study / "run", "--output_dir", "exported")[0] == 0
    alone = shutil.copy(study / "run/model.safetensors", "alone.safetensors")
    assert ".mp4" not in json.dumps(read_metadata(Path(alone)))
    in_frames = [
        {"path": study / name, "start_frame": int(12 * start), "total": 6, "label": label}
        for name, start, _, label, _ in ROWS
    ]
    for weights, data in ((alone, "prepared"), ("exported", table), (alone, in_frames)):
        found = find(weights, data_path=data)
        assert (len(found.index), found.trained_on) == (6, 18)
    with pytest.raises(UserError, match="Give --data_path"):
        find(alone)
    with pytest.raises(UserError, match="never dealt again"):
        find(study / "run", fold="1/2")


def test_training_videos_are_scored_only_on_purpose_and_every_output_says_so(dsvideo, study):
    words = ["--weights", study / "run", "--data_path", write_table(study / "all.csv", ROWS), "--num_workers", 0]
    status, said = dsvideo("evaluate", *words, "--val_share", 0)
    assert status == 0 and "18 of the scored videos were trained on" in said and "The run is unfinished" in said
    assert json.loads(Path("evaluation/evaluation.json").read_text())["trained_on"] == 18
    assert sum(int(row["trained_on"]) for row in predictions()) == 18
    assert dsvideo("report", "evaluation")[0] == 0
    assert "18 of the scored videos were trained on" in Path("report.html").read_text()
    assert "unfinished" in dsvideo("predict", *words[:2], "--data_path", study / "0.mp4", "--num_workers", 0)[1]


def test_the_record_passes_to_later_runs(study):
    table = write_table(study / "all.csv", ROWS)
    pretrain(**QUICK, data_path=table, output_dir="pre")
    finetune(**QUICK, data_path=table, fold="1/2", finetune="pre", output_dir="one")
    caveats = " ".join(find("one", group_by="subject").caveats)
    assert "12 of the 12 scored videos were pretrained on" in caveats and "share their subject" in caveats
    with pytest.raises(UserError, match="one was trained on 12 of the 12 videos that this run holds out"):
        finetune(**QUICK, data_path=table, fold="2/2", finetune="one", output_dir="two")
    with pytest.raises(UserError, match="Every validation video is also trained on"):
        finetune(**QUICK, data_path=table, val_path=table, output_dir="two")
    assert not Path("two").exists()

    held_out = ranges(find("one"))
    later = write_table(study / "later.csv", [row for row in ROWS if row[:3] in held_out[:3]])
    finetune(**QUICK, data_path=later, val_path=table, finetune="one", output_dir="two")
    assert column(Path("two"), "val_videos") == [9] and ranges(find("two", data_path=table)) == held_out[3:]


def test_a_start_without_a_record_is_never_forgotten(study):
    """Such weights were trained with labels on videos that nobody knows."""
    start = save(study / "unknown.safetensors", make(CLASSIFIER.but(encoder_embed_dim=16, encoder_num_heads=2)))
    finetune(**QUICK, data_path=write_table(study / "all.csv", ROWS), val_share=0.25, finetune=start, output_dir="run")
    assert "no full record" in " ".join(find("run").caveats)
    assert "no full record" not in " ".join(find(study / "run").caveats)


def test_other_videos_are_cut_into_the_segments_that_the_run_learnt_from(study):
    rows = [{"path": study / f"{number}.mp4", "label": "ab"[number % 2]} for number in range(3)]
    finetune(**QUICK, data_path=rows[:2], segment_seconds=1, output_dir="run")
    assert ranges(find("run", data_path=rows[2:])) == [("2.mp4", 0, 1), ("2.mp4", 1, 2)]


def test_a_corrected_label_is_refused_with_advice_that_trains_on_it(study):
    table = write_table(study / "corrected.csv", ROWS)
    finetune(**QUICK, data_path=table, output_dir="run")
    write_table(table, [(*ROWS[0][:3], "c", "s0"), *ROWS[1:]])
    for changes in ({}, {"allow_changes": True}, {"max_steps": 2}):
        with pytest.raises(UserError, match=r"Give another --output_dir to train with the new ones\.$"):
            finetune(**QUICK | changes, data_path=table, output_dir="run")


def write_wide(path, labels):
    """A second for each label. Its colour shows only at the left edge, and only in the second's first half."""
    images = np.full((len(labels), 16, 32, 96, 3), 100, np.uint8)
    for second, label in enumerate(labels):
        images[second, :8, :, :24, label] = 230
    films.write(Path(path), images=np.concatenate(images), rate=16, options={"preset": "ultrafast"})


@pytest.mark.parametrize(("sampling", "rate"), [("dense", 4), ("segments", 1)])
def test_validation_evaluate_and_the_timeline_agree_on_wide_recordings(sampling, rate):
    labels = np.random.default_rng(0).integers(3, size=(8, 8))
    for number, of_recording in enumerate(labels):
        write_wide(f"{number}.mp4", of_recording)
    rows = [(f"{video}.mp4", second, second + 1, "rgb"[label], "") for (video, second), label in np.ndenumerate(labels)]
    shape = {"sampling": sampling, "sampling_rate": rate, "num_frames": 4, "input_size": 16, "encoder_depth": 1}
    data = {"data_path": write_table("events.csv", rows), "val_share": 0.25, "num_workers": 0}
    run = finetune("demo", **shape, **data, crop_scale=0.25, epochs=40, val_freq=40, precision="fp32")
    top1 = evaluate(run, num_workers=0)["top1"]
    assert top1 == column(run, "val_top1")[-1] >= 90

    held_out = sorted({name for name, _, _ in ranges(find(run))})
    events = predict(run, held_out, num_workers=0)["events"]
    right = sum(
        max(0, min(event["end"], end) - max(event["start"], start))
        for event in events
        for name, start, end, label, _ in rows
        if (Path(event["path"]).name, event["label"]) == (name, label)
    )
    assert abs(100 * right / (8 * len(held_out)) - top1) <= 5


def test_weights_that_do_not_know_their_window_ask_for_it(classifier, study):
    with pytest.raises(UserError, match="--window_seconds"):
        predict(classifier, study / "0.mp4", sampling="segments", num_workers=0)
    summary = predict(classifier, study / "0.mp4", sampling="segments", window_seconds=0.5, num_workers=0)
    assert summary["recordings"][0]["windows"] == 4


def test_overlapping_ranges_give_each_moment_one_window(classifier, study):
    rows = [{"path": study / "0.mp4", "start_time": start, "end_time": end} for start, end in ((0.5, 2), (0, 1.5))]
    whole, joined = (predict(classifier, data, num_workers=0) for data in (study / "0.mp4", rows))
    assert joined == whole


def test_large_numbers_keep_their_digits(study):
    rows = [{"path": study / f"{number}.mp4", "label": 1_700_000_000.25 + number} for number in range(8)]
    run = finetune(**QUICK, data_path=rows, problem_type="regression", val_share=0.25, output_dir="run")
    summary = evaluate(run, num_workers=0)
    assert summary["mae"] == pytest.approx(column(run, "val_mae")[-1], abs=1e-3)
    for row in predictions():
        assert row["label"].endswith(".25") and float(row["prediction"]) == pytest.approx(1_700_000_003.75, abs=1.5)
    model = load_model(run)
    answers = [
        model(read_clip(rows[0]["path"], model)[None]).item(),
        *predict(run, rows[:1])["recordings"][0]["mean"].values(),
    ]
    assert answers == pytest.approx([float(row["prediction"])] * 2, abs=0.01, rel=0)

import json
import math
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from markupsafe import escape
from matplotlib.figure import Figure

from dsvideo.data.tools.synthetic import write_recordings
from dsvideo.errors import UserError
from dsvideo.report import charts, facts, thin
from dsvideo.report.history import SCORES, History, read_history
from dsvideo.report.page import render
from dsvideo.report.runs import ReportedRun, read_runs
from dsvideo.scores.timeline import TIMELINE
from dsvideo.settings.load import FORMAT_VERSION

PLAN = {
    "parameters": 10**6,
    "clips_per_update": 8,
    "gpus": 4,
    "hosts": 2,
    "zero_stage": 2,
    "offload_optimizer": False,
    "precision": "fp16",
    "updates": 40,
    "updates_per_epoch": 4,
    "gpu_memory": 900,
    "gpu_bytes": 700,
    "gpu_tensor_bytes": 500,
    "host_bytes": 2000,
}


@pytest.fixture(autouse=True)
def _no_evaluation_in_the_default_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def update(step, **changes):
    row = {"step": step, "epoch": (step - 1) // 4, "loss": 1 / step, "grad_norm": 0.5, "loss_scale": 1024.0}
    row |= {"skipped": False, "lr": 1e-3, "clips": 8, "seconds": 2.0, "clips_per_s": 4.0, "peak_memory_bytes": 450}
    return row | {"data_wait": 0.25, "compute": 0.5, "communication": 0.25} | changes


def epoch(number, **changes):
    return {"train_lr": 1e-3, "train_loss": 0.5, "train_grad_norm": 0.1, "epoch": number} | changes


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_run(folder, rows, device="cuda", **settings):
    folder.mkdir(parents=True)
    resolved = {"device": device, "plan": PLAN, "options": {}}
    config = {"format_version": FORMAT_VERSION, "task": "pretrain", "resolved": resolved} | settings
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "metrics.jsonl").write_text(lines(rows))
    return folder


def write_log(folder, rows):
    folder.mkdir()
    (folder / "log.txt").write_text(lines(rows))
    return folder


def drawn(key, run):
    """The chart's lines that hold points."""
    axes = Figure().add_subplot()
    charts._plot(axes, next(chart for chart, _ in charts.choose([run]) if chart.key == key), run)
    return [line for line in axes.lines if len(line.get_xdata())]


def test_updates_and_epoch_means_share_an_axis(tmp_path):
    rows = [update(step, val_loss=0.7 if step == 4 else None) for step in range(1, 7)]
    log = [epoch(0, val_loss=0.7), epoch(1)]
    ours, theirs = read_runs([write_run(tmp_path / "a", rows), write_log(tmp_path / "b", log)])
    assert ours.series("loss")[0].tolist() == [0.25, 0.5, 0.75, 1, 1.25, 1.5]
    assert theirs.series("loss")[0].tolist() == [0.5, 1.5]
    assert ours.series("val_loss")[0].tolist() == theirs.series("val_loss")[0].tolist() == [1]


@pytest.mark.parametrize(
    ("rows", "ends"),
    [
        ([update(1, clips=24), update(2), update(3, epoch=1, clips=64), update(4, epoch=3)], [0.75, 1, 3, 3.25]),
        ([update(step) for step in (7, 8, 9)], [1.75, 2, 2.25]),
    ],
    ids=["multigrid", "resumed into a new folder"],
)
def test_epochs_follow_the_clips(tmp_path, rows, ends):
    assert read_runs([write_run(tmp_path / "run", rows)])[0].ends.tolist() == ends


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_an_original_log(tmp_path, encoding, newline):
    rows = [epoch(0, val_acc1=10), epoch(1), epoch(2), epoch(3)]
    rows += [epoch(1, train_loss=math.nan, test_acc1=30), epoch(2, train_grad_norm=math.inf), {"Final top-1": 81.5}]
    (tmp_path / "log.txt").write_text("\n" + lines(rows) + "Killed\n", encoding, newline=newline)
    history = read_history(tmp_path / "log.txt")
    np.testing.assert_equal(history["epoch"], [0, 1, 2])
    np.testing.assert_equal(history["loss"], [0.5, np.nan, 0.5])
    np.testing.assert_equal(history["grad_norm"], [0.1, 0.1, np.nan])
    np.testing.assert_equal(history["val_top1"], [10, 30, np.nan])
    assert (history.final_top1, history.superseded, history.damaged) == (81.5, 3, 1)


def test_a_live_run(tmp_path):
    folder = write_run(tmp_path / "run", [])
    for text, updates in (("", 0), ('{"step": 1, "ep', 0), (lines([update(1)]) + '{"step": 2, "loss": 0.', 1)):
        (folder / "metrics.jsonl").write_text(text)
        (run,) = read_runs([folder])
        assert (len(run.history), run.history.damaged) == (updates, 0)
        assert ("No update has finished yet" in render([run])) == (not updates)
    (folder / "metrics.jsonl").unlink()
    assert "No update has finished yet" in render(read_runs([folder]))


def test_the_table_and_the_time_shares(tmp_path):
    rows = [update(1, seconds=10.0, data_wait=1.0, compute=0.0, communication=0.0), update(2, skipped=True, loss=None)]
    (run,) = read_runs([write_run(tmp_path / "run", [*rows, update(3), update(4), update(5, val_top1=50)])])
    assert facts.time_shares(run) == pytest.approx({"data_wait": 12 / 18, "compute": 4 / 18, "communication": 2 / 18})
    loss = f"{(1 / 3 + 1 / 4 + 1 / 5) / 3:.4f}"
    expected = {"updates": "5 of 40", "skipped": "1", "clips/s": "2.2", "loss": loss, "best top-1": "50.0%"}
    assert expected.items() <= facts.summary(run).items()


@pytest.mark.parametrize(
    ("device", "sizes"), [("cuda", {"planned": 500, "available": 900}), ("cpu", {"planned": 700 + 2000 / 2})]
)
def test_memory_is_set_beside_the_plan_for_the_same_thing(tmp_path, device, sizes):
    (run,) = read_runs([write_run(tmp_path / "run", [update(1)], device)])
    assert facts.memory(run)[1] == sizes | {"actual": 450}
    assert f"{450 / sizes['planned']:.0%} of the plan" in render([run])


@pytest.mark.parametrize("timeline", [False, True])
def test_a_long_run_keeps_its_spikes_and_skips_on_a_small_page(timeline):
    step, random = np.arange(1.0, 400_001), np.random.default_rng(0)
    columns = {key: random.uniform(1, 2, len(step)) for key in History().columns}
    columns |= {"step": step, "epoch": (step - 1) // 500, "clips": np.ones_like(step), "skipped": np.zeros_like(step)}
    for score in SCORES:  # A run has the scores of clips or those of timelines.
        if (score in TIMELINE.headline) != timeline:
            columns[f"val_{score.key}"][:] = np.nan
    columns["loss"][[123_456, 200_001, 300_007]] = 50, 0.01, np.nan
    columns["skipped"][[7, 345_678]] = 1
    run = ReportedRun("long", "#000000", History(columns), None)

    loss = drawn("loss", run)
    assert {50, 0.01} <= set(loss[0].get_ydata())
    assert loss[-1].get_xdata() == pytest.approx([300_008 / 500])
    assert drawn("loss_scale", run)[-1].get_xdata() == pytest.approx([8 / 500, 345_679 / 500])
    assert len(render([run])) < 400_000


def test_means_leave_out_what_is_missing():
    y = np.tile([1.0, np.nan, 3.0], thin.BUCKETS)
    y[:3] = np.nan
    x, means = thin.means(np.arange(len(y), dtype=float), y)
    np.testing.assert_equal(x[:3], [1, 4, 7])
    np.testing.assert_equal(means[:3], [np.nan, 2, 2])


def test_the_page_is_self_contained_and_keeps_names_as_text(tmp_path, dsvideo):
    name = "_$\\x$<script>"
    rows = [update(1), update(2, val_loss=0.9, val_zero_loss=1.0)]
    runs = [write_run(tmp_path / side / name, rows, **{"<b>key": f"<img src={side}>"}) for side in "ab"]
    log = write_log(tmp_path / "published", [epoch(number) for number in range(30)])
    output = tmp_path / "new" / "page.html"
    assert dsvideo("report", *runs, log, "--output", output) == (0, f"wrote {output}\n")

    page = output.read_text()
    assert not re.search(r"<script|<img|<b>|<link|https?:|url\((?!#)|href=\"(?!#)", page)
    assert all(escape(text) in page for text in (f"a/{name}", f"b/{name}", "<img src=b>", "<b>key"))
    assert re.findall("<h2>(.*?)</h2>", page) == [
        *("Loss", "Loss, close up", "Learning rate", "Gradient norm", "Loss scale", "Throughput"),
        *("Where the time went", "Memory"),
    ]
    for svg in re.findall("<svg.*?</svg>", page):
        ElementTree.fromstring(svg.replace("xlink:", ""))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("config.yaml", f"format_version: {FORMAT_VERSION + 1}", "newer dsvideo"),
        ("config.yaml", f"format_version: {FORMAT_VERSION}\ntask: pretrain", "damaged (resolved: Field required)"),
        ("config.yaml", "format_version: [", "not valid YAML"),
        ("metrics.jsonl", "step,loss\n1,0.5\n", "neither a metrics.jsonl nor"),
        ("metrics.jsonl", lines([update(1), update(2, loss="low")]), "line 2 has a metric that is no number"),
        ("metrics.jsonl", lines([update(1), epoch(0)]), "mixes lines"),
    ],
)
def test_a_bad_file_is_named(tmp_path, dsvideo, name, text, said):
    folder = write_run(tmp_path / "run", [update(1)])
    (folder / name).write_text(text)
    status, printed = dsvideo("report", folder, "--output", tmp_path / "page.html")
    assert status == 2 and said in printed and str(folder / name) in printed
    assert not (tmp_path / "page.html").exists()


def test_a_wrong_path_is_explained(tmp_path, dsvideo):
    folder = write_run(tmp_path / "run", [])
    assert f"such as {folder}" in dsvideo("report", tmp_path)[1]
    assert "not found" in dsvideo("report", tmp_path / "nothing")[1]
    assert "Cannot write" in dsvideo("report", folder, "--output", folder / "config.yaml" / "page.html")[1]


def test_only_an_earlier_report_is_overwritten(tmp_path, dsvideo):
    folder = write_run(tmp_path / "run", [])
    (folder / "notes.html").write_text("mine")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for path in before:
        assert dsvideo("report", folder, "--output", path)[0] == 2
    assert [dsvideo("report", folder, "--output", folder / "report.html")[0] for _ in range(2)] == [0, 0]
    assert all(path.read_bytes() == data for path, data in before.items())


def test_losses_of_different_objectives_get_their_own_charts(tmp_path):
    rows = [update(1), update(2)]
    folders = [
        write_run(tmp_path / "pre", rows),
        write_run(tmp_path / "tuned", rows, task="finetune"),
        write_run(tmp_path / "numbers", rows, task="finetune", problem_type="regression"),
        write_log(tmp_path / "published", [epoch(0, val_acc1=10)]),
    ]
    chosen = charts.choose(read_runs(folders))
    assert {chart.title: [run.name for run in runs] for chart, runs in chosen if chart.key == "loss"} == {
        "Loss: pretrain": ["pre"],
        "Loss: finetune": ["tuned", "published"],
        "Loss: finetune, regression": ["numbers"],
    }


def test_the_probe_is_drawn_from_before_training_and_beside_chance(tmp_path):
    rows = [update(1, probe_top1_start=30), update(2), update(3), update(4, probe_top1=60, probe_chance=25)]
    curve, _, chance = drawn("probe_top1", read_runs([write_run(tmp_path / "run", rows)])[0])
    assert curve.get_xydata().tolist() == [[0, 30], [1, 60]]
    assert list(chance.get_ydata()) == [25, 25]


def test_the_page_opens_with_the_last_validation_beside_its_baselines(tmp_path):
    scores = {"val_top1": 83.33, "val_majority_top1": 83.33, "val_top5": 100, "val_loss": 0.5, "val_videos": 12}
    page = render(read_runs([write_run(tmp_path / "my run", [update(1, **scores)], task="finetune")]))
    opening = page[page.index("<h1>") : page.index("<table>")]
    assert "always guessing the largest class gets <b>83.33%</b>" in opening
    assert "no better than the baseline" in opening and "top-5" not in opening
    assert escape(f"--weights '{tmp_path}/my run'") in opening


def write_evaluation(folder, **changes):
    per_class = [{"class": "<i>a", "videos": 10, "top1": 100.0}, {"class": "b", "videos": 2, "top1": 0.0}]
    summary = {"top1": 83.3333, "top5": 100.0, "mean_class_top1": "50.0", "labelled": 12, "per_class": per_class}
    folder.mkdir(exist_ok=True)
    (folder / "evaluation.json").write_text(json.dumps(summary | {"weights": "run", "format_version": 1} | changes))
    return folder


def test_an_evaluation_of_the_last_release_gets_baselines_and_is_found_in_the_default_place(tmp_path):
    for name in ("run", "other"):
        write_run(tmp_path / name, [update(1)], task="finetune")
    write_evaluation(tmp_path / "evaluation")
    run, other = read_runs([tmp_path / "run", tmp_path / "other"])
    assert other.result is None
    page = render([run])
    assert page.count("no better than the baseline") == 2 and "<i>a" not in page


def test_the_stored_runs_of_both_releases_give_a_full_page():
    stored = Path(__file__).parents[1] / "runs"
    for folder in ("format_1/classifier", "format_2/run"):
        page = render(read_runs([stored / folder]))
        assert all(part in page for part in ("<strong>", "<h2>Loss</h2>", "of the plan", "All settings"))
        assert re.search(r"finetune, encoder \d+ x \d+", page)


def test_a_damaged_picture_is_named_and_the_rest_is_shown(tmp_path):
    (write_evaluation(tmp_path / "<scores>") / "confusion.png").write_text("no picture")
    page = render(read_runs([tmp_path / "<scores>"]))
    assert "&lt;scores&gt;/confusion.png is damaged" in page and "<td>100.0</td>" in page


def test_mistakes_show_frames_of_their_range_while_the_video_is_there(tmp_path):
    write_recordings(tmp_path, 1, seconds=4, size=32)
    mistake = {"path": str(tmp_path / "recording_000.mp4"), "label": "<a>", "prediction": "b (99.0%)"}
    mistakes = [mistake | {"start_time": 1.0, "end_time": 2.5}, mistake | {"path": "moved.mp4"}]
    page = render(read_runs([write_evaluation(tmp_path / "scores", mistakes=mistakes)]))
    assert len(set(re.findall('src="(data:image/jpeg[^"]*)"', page))) == 6
    assert "1 to 2.5 s" in page and "no such file" in page and "<a>" not in page


def test_no_damaged_value_gives_a_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr(charts.Figure, "savefig", lambda figure, *_, **__: figure.axes[0].get_yticks())  # For speed.
    odd = [None, -1, 0, 1e308, -1e38, 1e-320, math.nan, 10**400, "x", "a\0", [], {"a": [1]}, True]
    random = np.random.default_rng(0)

    def damaged(values):
        if isinstance(values, dict | list) and values and random.random() < 0.9:
            key = list(values)[random.integers(len(values))] if isinstance(values, dict) else 0
            values[key] = damaged(values[key])
            return values
        return odd[random.integers(len(odd))]

    outcomes = set()
    for number in range(60):
        folder = write_run(tmp_path / str(number), [])
        rows = [update(step, val_loss=1, val_top1=50) for step in (1, 5)]
        (folder / "metrics.jsonl").write_text(lines([rows[0], damaged(rows[1]) if number % 3 == 0 else rows[1]]))
        if number % 3:
            write_evaluation(folder, mistakes=[{"path": "a.mp4", "label": "a", "prediction": "b"}])
            path = folder / ("config.yaml" if number % 3 == 1 else "evaluation.json")
            dump = yaml.safe_dump if number % 3 == 1 else json.dumps
            path.write_text(dump(damaged(yaml.safe_load(path.read_text()))))
        try:
            outcomes.add(render(read_runs([folder])).endswith("</html>\n"))
        except UserError as error:
            outcomes.add("refused" if str(folder) in str(error) else str(error))
    assert outcomes == {True, "refused"}


def test_torch_is_not_imported():
    code = "import sys, dsvideo.cli.report, dsvideo.report.page; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0

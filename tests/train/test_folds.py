"""`--folds`: every fold, then a model on all the data, in one run that stops and continues like any other."""

import csv
import json
import shutil
import signal
from pathlib import Path

import pytest

from dsvideo import ClassificationTask, UserError, evaluate, load_model
from dsvideo.train.loop import Loop
from dsvideo.train.run import Run
from examples.own_task import FocalTask
from tests.ranks import on_ranks
from tests.train.few import TUNED, counting_encodings, few, write_inputs
from tests.train.runs import TINY, assert_same_run, column, saved

BY_ACTOR = {"folds": 3, "group_by": "actor"}
DEMO = TINY | {"finetune": None, "input_size": 16, "global_batch": 4, "epochs": 1, "warmup_epochs": 0, "lr": 0.5}
RECIPES = {
    "frozen": {},
    "all blocks, mixed, with several views": DEMO | {"mixup": 0.8},
    "upper blocks and a head of one's own": TUNED | {"task": FocalTask},
    "numbers": {"problem_type": "regression", "label_column": "speed"},
    "several labels": {"problem_type": "multi", "label_column": "tags"},
    "segments": {"segment_seconds": 1, "epochs": 1},
}


@pytest.fixture(scope="module")
def inputs(videos, tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"), videos)


@pytest.fixture(scope="module")
def unbroken(inputs):
    return few(inputs, inputs / "unbroken", **BY_ACTOR)


def answers(folder, fold=None):
    """The cells of predictions.csv, row after row, with numbers as numbers."""

    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    with (folder / "predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row.pop("fold", None) == fold or not fold]
    return [cell(text) for row in rows for text in row.values()]


def scores(folder):
    summary = json.loads((folder / "evaluation.json").read_text())
    return {key: value for key, value in summary.items() if key not in ("weights", "output_dir")}


def assert_same_folds(folder, unbroken):
    assert_same_run(folder, unbroken)
    for fold in unbroken.glob("folds/*"):
        assert column(folder / "folds" / fold.name, "loss") == pytest.approx(column(fold, "loss"), rel=1e-5)
    assert answers(folder) == pytest.approx(answers(unbroken), abs=1e-4)
    assert scores(folder) == scores(unbroken)


@pytest.mark.parametrize("name", RECIPES)
def test_a_fold_answers_as_a_run_of_that_fold_and_evaluate_do(inputs, tmp_path, name):
    settings = RECIPES[name] | {"group_by": "actor"}
    pooled = few(inputs, tmp_path / "pooled", folds=2, **settings)
    alone = few(inputs, tmp_path / "alone", fold="2/2", **settings)
    assert column(pooled / "folds/2", "loss") == column(alone, "loss")
    head = {"head": FocalTask().head(24, 4)} if "task" in settings else {}
    evaluate(alone, output_dir=tmp_path / "scores", num_workers=0, **head)
    # Training rounds a frozen encoder's tokens to fp16, and `evaluate` does not.
    assert answers(pooled, "2") == pytest.approx(answers(tmp_path / "scores"), abs=2e-3)
    assert len(answers(pooled, "2")) and scores(pooled)["videos"] == (24 if name == "segments" else 12)


def test_the_folder_stands_for_a_model_of_all_the_data_and_the_folds_share_its_tokens(inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with counting_encodings() as encode:
        pooled = few(inputs, tmp_path / "pooled", **BY_ACTOR)
    assert encode.call_count == 12
    assert_same_run(pooled, few(inputs, tmp_path / "plain"))
    with pytest.raises(UserError, match="trained on all 12"):
        evaluate(pooled, inputs / "videos", output_dir=tmp_path / "scores")


def test_the_scores_are_of_all_videos_of_each_fold_and_of_each_group(unbroken):
    with (unbroken / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))

    def top1(**chosen):
        hits = [row["label"] == row["prediction"] for row in rows if chosen.items() <= row.items()]
        return {"videos": len(hits), "top1": pytest.approx(100 * sum(hits) / len(hits), abs=1e-3)}

    summary = scores(unbroken)
    assert len({row["path"] for row in rows}) == 12 and len({(row["actor"], row["fold"]) for row in rows}) == 4
    assert {key: summary[key] for key in ("videos", "top1")} == top1()
    assert summary["top1_interval"][0] < summary["top1"] < summary["top1_interval"][1]
    assert summary["folds"] == [{"fold": fold, **top1(fold=str(fold))} for fold in (1, 2, 3)]
    by_actor = {part.pop("group"): part for part in summary["per_group"]}
    assert by_actor == {f"actor{number}": top1(actor=f"actor{number}") for number in range(4)}


def test_evaluate_and_report_show_the_pooled_scores(dsvideo, unbroken, tmp_path):
    top1 = f"{scores(unbroken)['top1']:.2f}%"
    status, said = dsvideo("evaluate", "--weights", unbroken, "--output_dir", tmp_path / "scores")
    assert status == 0 and f"top-1 {top1}" in said and "top-1 by fold" in said
    assert scores(tmp_path / "scores") == scores(unbroken) and answers(tmp_path / "scores") == answers(unbroken)
    assert dsvideo("report", unbroken, "--output", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert top1 in page and "3 folds" in page and "actor3" in page
    with pytest.raises(UserError, match="Leave out --test_num_crop"):
        evaluate(unbroken, test_num_crop=3, output_dir=tmp_path / "crops")


def test_the_pooled_scores_follow_videos_that_have_moved(videos, tmp_path):
    inputs = write_inputs(tmp_path / "inputs", videos)
    pooled = few(inputs, tmp_path / "run", folds=2, max_steps=1)
    summary = evaluate(pooled, data_root=inputs.rename(tmp_path / "moved"), output_dir=tmp_path / "scores")
    assert all(summary[key] == scores(pooled)[key] for key in ("videos", "top1", "top1_interval", "folds"))


def stop_before(monkeypatch, owner, method, call):
    """A scheduler's warning arrives just before this call of a method."""
    original, calls = getattr(owner, method), []

    def warned(*args, **kwargs):
        calls.append(None)
        if len(calls) == call:
            signal.raise_signal(signal.SIGUSR1)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, method, warned)


def test_it_continues_to_the_same_numbers_wherever_it_is_stopped(inputs, unbroken, tmp_path, monkeypatch, capsys):
    folder = tmp_path / "run"
    stops = [  # Each has the updates that the folds and the last model have saved by then.
        ((Loop, "_update", 2), [[1], [], [], []]),
        ((Loop, "_validate", 1), [[2], [], [], []]),
        ((Run, "_fit_fold", 2), [[2], [], [], []]),
        ((Loop, "_update", 10), [[2], [4], [4], [1]]),
    ]
    for place, updates in stops:
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            stop_before(patch, *place)
            few(inputs, folder, **BY_ACTOR)
        assert [saved(part) for part in (*(folder / f"folds/{n}" for n in (1, 2, 3)), folder)] == updates
        assert capsys.readouterr().out.count("Run the same command to continue") == 1
        assert not (folder / "evaluation.json").exists() and not (folder / "model_card.md").exists()
    assert_same_folds(few(inputs, folder, **BY_ACTOR, batch_size=1), unbroken)


def test_max_steps_gives_scores_that_say_so_and_the_run_goes_on_from_there(inputs, unbroken, tmp_path):
    folder = few(inputs, tmp_path / "run", **BY_ACTOR, max_steps=1)
    assert "Fold 3: It answered after 1 of its 4 updates." in scores(folder)["caveats"]
    assert_same_folds(few(inputs, folder, **BY_ACTOR), unbroken)


@pytest.mark.parametrize("updates", [3, 11], ids=["in a fold", "in the last model"])
def test_resume_continues_it_in_another_folder(inputs, unbroken, tmp_path, monkeypatch, updates):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop_before(patch, Loop, "_update", updates + 1)
        few(inputs, tmp_path / "first", **BY_ACTOR)
    rows = []
    folder = few(inputs, tmp_path / "second", **BY_ACTOR, resume=tmp_path / "first", on_update=rows.append)
    assert len(rows) == 2 + 4 + 4 + 6 - updates and scores(folder) == scores(unbroken)
    assert answers(folder) == answers(unbroken) and column(folder, "loss")[-1] == column(unbroken, "loss")[-1]


def test_a_finished_run_repairs_a_folds_answers_and_trains_nothing(inputs, unbroken, tmp_path):
    folder, rows = shutil.copytree(unbroken, tmp_path / "run"), []
    (folder / "folds/2/answers.safetensors").write_bytes(b"damaged")
    with pytest.raises(UserError, match="Run the training command again"):
        evaluate(folder, output_dir=tmp_path / "scores")
    assert_same_folds(few(inputs, folder, **BY_ACTOR, on_update=rows.append), unbroken)
    assert not rows
    with pytest.raises(UserError, match="folds was 3, is now 2"):
        few(inputs, folder, **BY_ACTOR | {"folds": 2})
    assert scores(folder) == scores(unbroken)


def train_in_two_parts(world, inputs, folder):
    few(inputs, folder, **BY_ACTOR, deepspeed_config="zero3", max_steps=1)
    few(inputs, folder, **BY_ACTOR, batch_size=1)


def test_two_ranks_give_the_same_folds(inputs, unbroken, tmp_path):
    on_ranks(2, train_in_two_parts, inputs, tmp_path / "run")
    assert_same_folds(tmp_path / "run", unbroken)


def test_an_unreadable_video_is_named_and_a_fold_of_such_ends_the_run(videos, tmp_path):
    inputs = write_inputs(tmp_path / "inputs", videos)
    broken = sorted(inputs.glob("videos/*/*"), key=lambda path: path.name)[:3]  # all of one actor
    broken[0].write_bytes(b"no video")
    folder = few(inputs, tmp_path / "one", **BY_ACTOR, max_unreadable=0.9)
    summary = scores(folder)
    assert summary["videos"] == 11 and [Path(problem["path"]) for problem in summary["problems"]] == broken[:1]
    with (folder / "predictions.csv").open() as file:
        assert [Path(row["path"]) for row in csv.DictReader(file) if row["error"]] == broken[:1]
    for path in broken:
        path.write_text(f"no {path}")
    with pytest.raises(UserError, match="has no answers for its held-out videos"):
        few(inputs, tmp_path / "all", **BY_ACTOR | {"folds": 4}, max_unreadable=0.9, epochs=1)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"folds": 5}, "--folds 5 needs at least 5 separate groups by actor, and the data has 4"),
        ({"folds": 13, "group_by": None}, "--folds 13 needs at least 13 recordings"),
        ({"val_share": 0.2}, "Leave out --fold and --val_share"),
        ({"val_path": "videos"}, "--val_path and --folds both choose"),
        ({"finetune": "unbroken"}, "was trained on 12 of the 12 videos"),
    ],
)
def test_what_would_give_no_honest_score_is_refused_before_any_work(inputs, unbroken, monkeypatch, settings, error):
    monkeypatch.chdir(inputs)
    with counting_encodings() as encode, pytest.raises(UserError, match=error):
        few(inputs, "refused", **BY_ACTOR | settings, cache_size=0)
    assert not encode.called and not Path("refused").exists()


def test_each_fold_follows_its_own_early_end(inputs, tmp_path):
    def end(row):
        if row.get("fold") == 2:
            raise StopIteration

    folder = few(inputs, tmp_path / "run", **BY_ACTOR, task=ClassificationTask, on_update=end)
    assert scores(folder)["caveats"] == ["Fold 2: It answered after 1 of its 4 updates."]
    assert scores(folder)["videos"] == 12 and saved(folder) == [6]


def test_a_fold_is_refused_as_weights(unbroken):
    with pytest.raises(UserError, match="holds only a part of a model"):
        load_model(unbroken / "folds/1/checkpoints/step-00000002")

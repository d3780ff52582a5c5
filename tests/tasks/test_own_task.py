"""What a script may bring: a task, rows, a DeepSpeed dict, and a function that follows the run."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dsvideo
from dsvideo.report.page import render
from dsvideo.report.runs import read_runs
from dsvideo.weights.files.native import read_metadata
from examples import own_task
from examples.own_task import FocalTask
from tests.train.runs import TINY, column, metrics, saved


def test_the_example_trains_follows_its_own_score_and_loads_again(tmp_path, capsys):
    run = own_task.main(
        output_dir=tmp_path, max_steps=6, val_steps=2, centre_validation=True, precision="fp32", num_workers=0
    )
    scores = [score for score in column(run, "val_score") if score is not None]
    assert len(scores) == 3 == capsys.readouterr().out.count("the worst class has a recall")
    assert float(read_metadata(run / "best.safetensors")["val_score"]) == max(scores)

    model = dsvideo.load_model(run, head=nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 4)))
    paths = sorted((run / "videos" / "val").rglob("*.mp4"))
    labels = torch.tensor([model.architecture.classes.index(path.parent.name) for path in paths])
    with torch.no_grad():
        surprise = F.cross_entropy(
            model(torch.stack([dsvideo.read_clip(p, model) for p in paths])), labels, reduction="none"
        )
    focal = (1 - torch.exp(-surprise)) ** 2 * surprise
    assert column(run, "val_loss")[-1] == pytest.approx(focal.mean().item(), rel=1e-5)

    summary = dsvideo.evaluate(run, head=model.head, num_workers=0, test_num_segment=1, test_num_crop=1, output_dir=run)
    assert summary["top1"] == column(run, "val_top1")[-1]
    answer = dsvideo.predict(run, paths[0], head=model.head, num_workers=0)["recordings"][0]
    assert sum(answer["mean"].values()) == pytest.approx(1)
    with pytest.raises(dsvideo.UserError, match="head=module") as refusal:
        dsvideo.evaluate(run)
    assert "no trained head" not in str(refusal.value)
    assert "finetune (FocalTask), encoder 64 x 2" in render(read_runs([run]))


def test_the_planner_counts_the_head():
    plain, own = (dsvideo.plan_run("demo", task=task, gpu_memory="12GB") for task in ("finetune", FocalTask))
    assert own["parameters"] - plain["parameters"] == (65 * 128 + 129 * 4) - 65 * 4
    assert own["gpu_terms"]["optimiser"] - plain["gpu_terms"]["optimiser"] == 12 * (65 * 128 + 129 * 4 - 65 * 4)


@pytest.mark.parametrize(
    ("layer", "message"),
    [(nn.Dropout(0.1), "fc_drop_rate"), (nn.BatchNorm1d(4), "micro-batch")],
    ids=["dropout", "batch norm"],
)
def test_a_head_that_would_depend_on_the_split_is_refused(layer, message):
    class Unfit(dsvideo.ClassificationTask):
        def head(self, width, outputs):
            return nn.Sequential(nn.Linear(width, outputs), layer)

    with pytest.raises(dsvideo.UserError, match=message):
        dsvideo.plan_run("demo", task=Unfit)


def test_a_mean_loss_and_a_task_that_is_no_class_are_refused(videos, tmp_path):
    class Averaging(dsvideo.ClassificationTask):
        def loss(self, outputs, labels):
            return F.cross_entropy(outputs, labels)

    with pytest.raises(dsvideo.UserError, match="one loss for each clip"):
        dsvideo.finetune(**TINY, task=Averaging, data_path=videos, output_dir=tmp_path)
    with pytest.raises(dsvideo.UserError, match="subclass"):
        dsvideo.finetune(**TINY, task="focal", data_path=videos, output_dir=tmp_path)


def test_another_head_cannot_continue_a_run(videos, tmp_path):
    class Wider(FocalTask):
        def head(self, width, outputs):
            return nn.Sequential(nn.Linear(width, 256), nn.GELU(), nn.Linear(256, outputs))

    settings = TINY | {"data_path": videos, "output_dir": tmp_path, "allow_changes": True}
    dsvideo.finetune(**settings, task=FocalTask, max_steps=1)
    with pytest.raises(dsvideo.UserError, match="another model"):
        dsvideo.finetune(**settings, task=Wider, max_steps=2)


def test_rows_a_frame_and_a_dict_train_as_their_files_do(videos, tmp_path):
    pandas = pytest.importorskip("pandas")
    rows = [{"path": str(path), "label": path.parent.name} for path in sorted((videos / "train").rglob("*.mp4"))]
    settings = TINY | {"max_steps": 2}
    plain = dsvideo.finetune(**settings, data_path=videos / "train", output_dir=tmp_path / "folder")
    config = {"zero_optimization": {"stage": 1}}
    for name, table in {"rows": rows, "frame": pandas.DataFrame(rows)}.items():
        run = dsvideo.finetune(**settings, data_path=table, deepspeed_config=config, output_dir=tmp_path / name)
        assert column(run, "loss") == pytest.approx(column(plain, "loss"), rel=1e-6)
        assert "zero_stage: 1" in (run / "config.yaml").read_text()
    assert dsvideo.plan_run("demo", task="finetune", data_path=rows, deepspeed_config=config)["videos"] == 12


def test_on_update_gets_each_line_and_its_failure_costs_no_update(videos, tmp_path):
    seen = []

    def follow(row):
        seen.append(row)
        return 1 / (3 - row["step"])

    with pytest.raises(dsvideo.UserError, match=r"(?s)on_update failed after update 3.*ZeroDivisionError"):
        dsvideo.pretrain(**TINY, data_path=videos, output_dir=tmp_path, on_update=follow)
    assert seen == metrics(tmp_path) and saved(tmp_path) == [3]


def test_on_update_ends_a_run_for_good_by_raising_stop_iteration(videos, tmp_path, capsys):
    def stop_early(row):
        if row["step"] == 3:
            raise StopIteration

    settings = TINY | {"data_path": videos, "output_dir": tmp_path, "centre_validation": True}
    assert dsvideo.finetune(**settings, on_update=stop_early) == tmp_path
    assert column(tmp_path, "step") == [1, 2, 3] and saved(tmp_path) == [3]
    assert dsvideo.finetune(**settings) == tmp_path
    assert "is finished, at update 3 of 8" in capsys.readouterr().out
    assert column(tmp_path, "step") == [1, 2, 3]
    caveats = dsvideo.evaluate(tmp_path, output_dir=tmp_path, num_workers=0, test_num_segment=1)["caveats"]
    assert not any("unfinished" in caveat for caveat in caveats)


def test_a_task_may_be_an_instance_with_its_own_settings(videos, tmp_path):
    class Scaled(dsvideo.ClassificationTask):
        def __init__(self, hidden, factor):
            self.hidden, self.factor = hidden, factor

        def head(self, width, outputs):
            return nn.Sequential(nn.Linear(width, self.hidden), nn.Linear(self.hidden, outputs))

        def loss(self, outputs, labels):
            return self.factor * F.cross_entropy(outputs, labels, reduction="none")

    settings, task = TINY | {"data_path": videos / "train", "max_steps": 1}, Scaled(hidden=7, factor=3)
    dsvideo.plan_run("k400_base", task=task)  # This must leave nothing of that model in the task.
    once = dsvideo.finetune(**settings, task=Scaled(7, 1), output_dir=tmp_path / "once")
    thrice = dsvideo.finetune(**settings, task=task, output_dir=tmp_path / "thrice")
    assert column(thrice, "loss")[0] == pytest.approx(3 * column(once, "loss")[0])
    assert dsvideo.load_model(thrice, head=task.head(16, 4)).architecture.head.own_module == "Sequential"
    with pytest.raises(dsvideo.UserError, match="computes something else"):
        dsvideo.finetune(**settings, task=task, output_dir=once)


def test_evaluate_returns_what_the_command_prints(videos, tmp_path, capsys):
    from dsvideo.cli import main

    run = dsvideo.finetune(**TINY, data_path=videos, output_dir=tmp_path / "run", max_steps=1)
    returned = dsvideo.evaluate(run, videos, output_dir=tmp_path / "scores", num_workers=0)
    capsys.readouterr()
    words = ["--weights", run, "--data_path", videos, "--output_dir", tmp_path / "scores", "--num_workers", 0]
    assert main(["evaluate", *map(str, words), "--json"]) == 0
    assert returned == json.loads(capsys.readouterr().out) and returned["videos"] == 6


def test_another_loss_or_head_is_never_the_same_run(videos, tmp_path):
    power, activation = 2, nn.GELU

    class Own(dsvideo.ClassificationTask):
        def head(self, width, outputs):
            return nn.Sequential(activation(), nn.Linear(width, outputs))

        def loss(self, outputs, labels):
            return F.cross_entropy(outputs, labels, reduction="none") ** power

    def train(task, max_steps=1):
        settings = {"data_path": videos / "train", "global_batch": 2, "num_workers": 0, "max_steps": max_steps}
        return dsvideo.finetune("demo", task=task, output_dir=tmp_path, **settings)

    assert train(Own) == train(Own)
    for power, activation in ((2.1, nn.GELU), (2, nn.ReLU)):  # noqa: B007
        for max_steps in (1, 2):
            with pytest.raises(dsvideo.UserError, match="computes something else") as refusal:
                train(Own, max_steps)
            assert "allow_changes" not in str(refusal.value)

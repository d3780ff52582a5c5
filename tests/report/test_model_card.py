"""The model card that each run writes."""

import json
import shutil
from pathlib import Path

import pytest

from dsvideo import __version__, evaluate, finetune, pretrain
from dsvideo.weights.export import export
from tests.ranks import ROOT
from tests.train.few import few, write_inputs

SECOND_RELEASE = {"finetune": "start", "num_frames": 4, "input_size": 16, "fold": "1/3", "epochs": 3, "global_batch": 4}


@pytest.fixture
def inputs(videos, tmp_path):
    return write_inputs(tmp_path / "inputs", videos)


def card(run):
    return (Path(run) / "model_card.md").read_text()


def test_it_tells_the_start_its_licence_the_data_the_split_and_the_scores_after_a_resume(inputs, tmp_path):
    start = tmp_path / "start"
    export(str(inputs / "start.safetensors"), "hf", start)
    (start / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    settings = {"finetune": start, "folds": 2, "group_by": "actor"}
    assert "1 of 6" in card(few(inputs, tmp_path / "run", **settings, max_steps=1))
    shutil.rmtree(start)
    run = few(inputs, tmp_path / "run", **settings)
    facts, methods = card(run).split("## Methods")
    top1 = f"top-1 {json.loads((run / 'evaluation.json').read_text())['top1']:.2f}% (95% interval"
    for words in ("start (licence: cc-by-nc-4.0)", "12 videos", "4: down, left, right, up", "6 of 6"):
        assert words in facts
    for words in (top1, "2-fold cross-validation, with each actor in one fold", f"dsvideo {__version__}"):
        assert words in facts and words in methods
    assert "stayed frozen" in methods and "6 updates of 4" in methods and "rate of 0.0312" in methods


def test_its_scores_are_the_runs_own_and_an_edited_card_is_left_alone(inputs, videos, tmp_path, capsys):
    run = few(inputs, tmp_path / "run", fold="1/3", max_steps=1)
    evaluate(run, videos / "val", output_dir=run / "earlier", num_workers=0)
    assert "On 4 held-out videos, at the validation after update 4." in card(few(inputs, run, fold="1/3"))
    (run / "model_card.md").write_text("mine")
    assert card(few(inputs, run, fold="1/3")) == "mine" and "has been edited" in capsys.readouterr().out


def test_users_text_stays_text(inputs, tmp_path):
    markdown = pytest.importorskip("markdown_it").MarkdownIt("js-default", {"html": True})
    hostile = ["<img src=x onerror=alert(1)>", "![a](b) `c` *d* _e_ ~~f~~", "&lt;", "x\n# y\n\n- z"]
    rows = [
        {"path": str(path), "label": hostile[number % 4], "<b>": number // 2}
        for number, path in enumerate(sorted(inputs.glob("videos/*/*")))
    ]
    run = few(inputs, tmp_path / "[run](x)", data_path=rows, folds=2, group_by="<b>", max_steps=1)
    tokens = markdown.parse(card(run))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close", "code_inline"}
    assert [child.content for child in inline if child.type == "code_inline"] == ["config.yaml", "--recipe"]
    assert sum(token.type == "heading_open" for token in tokens) == 3
    text = "".join(child.content for child in inline)
    assert all(" ".join(words.split()) in text for words in (*hostile, "[run](x)", "each <b> in"))


@pytest.mark.parametrize("config", [None, "format_version: ["], ids=["missing", "damaged"])
def test_a_finished_run_without_its_config_gets_a_note_and_no_error(inputs, tmp_path, capsys, config):
    run = few(inputs, tmp_path / "run", max_steps=1)
    written = card(run)
    (run / "config.yaml").unlink()
    if config:
        (run / "config.yaml").write_text(config)
    assert card(few(inputs, run, max_steps=1)) == written and "No model card is written" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("path", "train", "settings"),
    [
        ("format_1/run", pretrain, {"recipe": "run/config.yaml", "max_steps": 3}),
        ("format_1/classifier", finetune, {"recipe": "classifier/config.yaml", "max_steps": 7}),
        ("format_2/run", finetune, {"recipe": "few_videos", "max_steps": 3} | SECOND_RELEASE),
    ],
)
def test_a_finished_run_of_an_earlier_release_gets_one_too(tmp_path, monkeypatch, path, train, settings):
    release, run = path.split("/")
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/runs" / release, tmp_path / "copy"))
    train(output_dir=run, data_path="videos", num_workers=0, **settings)
    assert f"{settings['max_steps']} updates of" in card(run) and "dsvideo 0.2 or earlier" in card(run)

import shutil
from pathlib import Path

import pytest
import yaml

from dsvideo.data.sources.splits import Holdout, read_splits
from dsvideo.data.tools.synthetic import write_motion_videos
from dsvideo.errors import UserError
from dsvideo.infer.held_out import find_test_set
from dsvideo.infer.options import EvaluateOptions
from dsvideo.settings.reading import Reading
from tests.weights.tiny import CLASSIFIER

COLUMNS = {"path_column": "take", "label_column": "what"}


def write_list(folder, count, headings="take,what,subject"):
    Path(folder).mkdir(exist_ok=True)
    lines = [headings]
    for number in range(count):
        Path(folder, f"{number}.mp4").touch()
        lines.append(f"{number}.mp4,{CLASSIFIER.classes[number % 4]},s{number // 4}")
    Path(folder, "list.csv").write_text("\n".join(lines))
    return f"{folder}/list.csv"


def write_run(**holdout):
    """Returns the names of the videos that the run held out."""
    data = [write_list("data", 40)]
    splits = read_splits(data, Reading(**COLUMNS), Holdout(**holdout))
    identity = {"data_path": f"{len(splits.train)} videos with fingerprint {splits.train.fingerprint}"}
    resolved = {"identity": identity, "working_folder": str(Path.cwd())}
    config = {"format_version": 1, "data_path": data, **COLUMNS, **holdout, "resolved": resolved}
    Path("run").mkdir()
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    return splits.val and list(splits.val.names)


def find(weights="run/best.safetensors", **flags):
    index, group_by = find_test_set(EvaluateOptions.checked({"weights": weights, **flags}), Path(weights), CLASSIFIER)
    return list(index.names), group_by, " ".join(index.notes)


@pytest.mark.parametrize("holdout", [{"val_share": 0.2}, {"fold": "2/5", "group_by": "subject"}])
def test_the_runs_held_out_videos_are_found_again_wherever_they_lie(holdout):
    held_out = write_run(**holdout)
    shutil.copytree("data", "moved")
    for names, group_by, notes in [
        find(),
        find(data_path="data/list.csv"),
        find(data_path="moved/list.csv"),
        find("run/checkpoints/step-00000003/model.safetensors"),
        find("alone.safetensors", data_path="moved/list.csv", **COLUMNS, **holdout),
    ]:
        assert (names, group_by) == (held_out, holdout.get("group_by"))
        assert len(names) == 8 and "warning" not in notes


def test_the_runs_data_is_found_from_another_folder(monkeypatch):
    held_out = write_run(val_share=0.2)
    monkeypatch.chdir("run")
    assert find("best.safetensors")[0] == held_out


@pytest.mark.parametrize("headings", ["take,what,subject", "path,label,place"])
def test_other_data_is_scored_whole(headings):
    write_run(val_share=0.2, group_by="subject")
    names, group_by, notes = find(data_path=write_list("other", 24, headings))
    assert len(names) == 24 and "none is left out" in notes
    assert group_by == ("subject" if "subject" in headings else None)


def test_scores_that_may_include_training_videos_get_a_warning():
    held_out = write_run(fold="2/5")
    names, _, notes = find(fold="3/5")
    assert not set(names) & set(held_out) and "warning: The run held out other videos" in notes
    names, _, notes = find(val_share=0)
    assert len(names) == 40 and "warning" in notes
    write_list("data", 44)
    assert "warning: The data has changed" in find()[2]


def test_the_training_videos_themselves_get_a_warning():
    write_run()
    assert "warning: The model was trained on these videos" in find()[2]


def test_recordings_are_cut_into_the_runs_segments():
    write_motion_videos(Path("long"), 4, size=32, frames=48)
    Path("config.yaml").write_text("format_version: 1\ndata_path: [long]\nsegment_seconds: 2\n")
    assert len(find("model.safetensors")[0]) == 8


@pytest.mark.parametrize("config", ["another: [program", "format_version: 1\ndata_path: [<12 rows given in Python>]"])
def test_weights_whose_run_names_no_files_need_data(config):
    Path("config.yaml").write_text(config)
    with pytest.raises(UserError, match="Give --data_path"):
        find("model.safetensors")

import errno
import fcntl
import os
import resource
import signal

import pytest

from dsvideo.errors import UserError
from dsvideo.system import manifest
from dsvideo.system.files import locking
from dsvideo.system.outputs import claiming


def written(path, text="ours", command="test"):
    with claiming(command, [path]) as outputs:
        outputs.write_text(path, text)
    return path


def shown(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if not path.name.startswith(".dsvideo-")}


def test_files_change_together_and_only_at_the_end(tmp_path):
    first, second, stale = (tmp_path / name for name in "abc")
    for path in (first, stale):
        written(path, "ours, old")
    with claiming("test", [first, second, stale]) as outputs:
        outputs.write_text(first, "ours, new")
        with outputs.staging(second) as partial:
            partial.write_text("ours too")
        assert (first.read_text(), second.exists(), stale.exists()) == ("ours, old", False, True)
    assert shown(tmp_path) == {"a": "ours, new", "b": "ours too"}


def test_a_failure_keeps_the_old_file_and_leaves_nothing_behind(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new" / "folder" / "file"
    written(old, "ours, old")
    with pytest.raises(KeyboardInterrupt), claiming("test", [old, new]) as outputs:
        outputs.write_text(old, "ours, new")
        outputs.write_text(new, "ours")
        raise KeyboardInterrupt
    assert shown(tmp_path) == {"old": "ours, old"}


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("ours"),
        lambda path: written(path, command="another"),
        lambda path: path.mkdir(),
        lambda path: path.symlink_to("nowhere"),
        os.mkfifo,
    ],
)
def test_anything_foreign_is_refused_before_the_work(tmp_path, make):
    make(tmp_path / "out")
    with pytest.raises(UserError, match="not written by this command"), claiming("test", [tmp_path / "out"]):
        pytest.fail("The work started.")


def test_a_file_saved_during_the_work_survives(tmp_path):
    path = tmp_path / "out"
    with pytest.raises(UserError, match="not written by this command"), claiming("test", [path]) as outputs:
        outputs.write_text(path, "ours")
        path.write_text("theirs")
    assert path.read_text() == "theirs"


def test_an_input_is_refused_under_any_name(tmp_path):
    path, link = tmp_path / "out", tmp_path / "link"
    written(path)
    link.symlink_to(path)
    with pytest.raises(UserError, match="is an input"), claiming("test", [path], inputs=["missing", link]):
        pytest.fail("The work started.")


def test_a_second_command_is_refused_and_does_not_disturb_the_first(tmp_path):
    path = tmp_path / "out"
    with claiming("test", [path]) as outputs:
        outputs.write_text(path, "ours")
        for _ in range(2):
            with pytest.raises(UserError, match="Another command is writing"), claiming("test", [path]):
                pytest.fail("The work started.")
    assert path.read_text() == "ours"


def test_a_full_disk_is_one_clear_error_even_through_a_library(tmp_path):
    import torch

    path = tmp_path / "out"
    written(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with pytest.raises(UserError, match="Free some space"), claiming("test", [path]) as outputs:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            with outputs.open(path) as file:
                torch.save(torch.zeros(100_000), file)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert shown(tmp_path) == {"out": "ours"}


def test_work_goes_on_where_the_file_system_has_no_locks(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with locking(tmp_path / "out") as locked:
        assert (locked, list(tmp_path.iterdir())) == (False, [])


def test_thousands_of_outputs_do_not_run_out_of_open_files(tmp_path):
    with claiming("test", [tmp_path / str(number) for number in range(3000)]):
        assert len(list(tmp_path.iterdir())) == 1


def test_a_file_of_ours_that_was_edited_is_refused(tmp_path):
    path = written(written(tmp_path / "events.csv", "walk"), "run")
    path.write_text("rum")
    with pytest.raises(UserError, match="has been edited since"):
        written(path)
    assert path.read_text() == "rum"


def test_a_kill_between_the_manifest_and_the_files_leaves_them_ours(tmp_path):
    path = written(tmp_path / "out", "old")
    (tmp_path / "staged").write_text("new")
    manifest.add(tmp_path, "test", {"out": tmp_path / "staged"})
    assert written(path, "newer").read_text() == "newer"

"""The flags that a section gives a command."""

import subprocess
import sys

import pytest

from dsvideo import UserError
from dsvideo.cli import COMMANDS
from dsvideo.cli.flags import Parser
from dsvideo.settings.values import Positive, Section, Width, setting


class Some(Section):
    count: Width = setting(8, "how many")
    top_rate: Positive = setting(60.0, "how fast")
    name: str | None = setting(None, "what it is called")
    quick: bool = setting(False, "hurry")


def read(*words):
    return Parser("some", None).read(Some, words)


def test_flags_are_checked_and_also_kept_as_they_were_typed():
    options, flags = read("--count", "1e3", "--top-rate=.5", "--quick")
    assert options == Some(count=1000, top_rate=0.5, quick=True)
    assert flags == {"count": "1e3", "top_rate": ".5", "quick": True}
    assert not read("--quick", "false")[0].quick


@pytest.mark.parametrize("text", ["0", "65537", "1.5", "1e300", "1e999", "nan", "many", "", "9" * 5000], ids=len)
def test_a_value_outside_the_limits_is_refused_in_one_line(text):
    with pytest.raises(UserError, match=r"^--count .{0,80} is not valid: .{0,80}$"):
        read("--count", text)


@pytest.mark.parametrize("switch", ["json", "quick"])
def test_a_switch_does_not_swallow_a_positional_argument(switch):
    parser = Parser("some", None, json=True)
    parser.add_argument("data")
    _, flags = parser.read(Some, [f"--{switch}", "videos"])
    assert (flags[switch], flags["data"]) == (True, "videos")


def test_help_shows_the_defaults_that_say_something(capsys):
    with pytest.raises(SystemExit):
        read("--help")
    said = capsys.readouterr().out
    assert "how many; 8 unless set" in said and "how fast; 60 unless set" in said and said.count("unless set") == 2


def test_no_command_loads_torch_for_its_help():
    code = """
import contextlib, sys
from dsvideo.cli import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
sys.exit("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("usage: dsvideo")) == (0, len(COMMANDS)), done.stderr

import json
import subprocess

import pytest

from tests.card import V100, card_environment
from tests.ranks import PYTHONPATH, environment, rank_environments


def doctor(env, *words):
    done = subprocess.run(["dsvideo", "doctor", *words], env=env, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout


def break_import(folder, name):
    (folder / f"{name}.py").write_text(f'print("noise")\nraise OSError("lib{name}.so: cannot open shared object")\n')


def statuses(report):
    return {name: finding["status"] for name, finding in report["checks"].items()}


def test_what_training_can_do_without_is_a_warning(tmp_path):
    break_import(tmp_path, "decord")
    status, output = doctor(environment(PYTHONPATH=f"{tmp_path}:{PYTHONPATH}", CXX="false"), "--json")
    report = json.loads(output)
    assert (status, report["ok"], report["network_gbits"]) == (0, True, None)
    expected = dict.fromkeys(("torch", "deepspeed", "trainer", "pyav", "ranks"), "ok")
    expected |= dict.fromkeys(("device", "decord", "compiler"), "warning")
    assert expected.items() <= statuses(report).items()
    assert report["checks"]["compiler"]["detail"].startswith("--compile does not work here (")
    assert all(finding["fix"] for finding in report["checks"].values() if finding["status"] != "ok")


def test_broken_imports_still_get_a_report(tmp_path):
    for name in ("torch", "av", "psutil"):
        break_import(tmp_path, name)
    status, output = doctor(environment(PYTHONPATH=f"{tmp_path}:{PYTHONPATH}"))
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert status == 1
    assert "error torch OSError: libtorch.so: cannot open shared object" in lines
    assert "error pyav OSError: libav.so: cannot open shared object" in lines
    assert lines[-1] == "Training would fail."


def test_a_rank_that_never_comes_still_gets_a_report(tmp_path):
    break_import(tmp_path, "deepspeed")  # which also saves the time to import it
    env = rank_environments(2)[0] | {"PYTHONPATH": f"{tmp_path}:{PYTHONPATH}"}
    status, output = doctor(env, "--json", "--startup_timeout", "1")
    report = json.loads(output)
    assert status == 1
    assert {"deepspeed": "error", "pyav": "ok", "ranks": "error"}.items() <= statuses(report).items()
    assert "did not connect within 1 s" in report["checks"]["ranks"]["fix"]


@pytest.mark.parametrize("text", ["soon", "0", "-5", "nan", "1e30", "9" * 5000], ids=lambda text: text[:5])
def test_a_bad_timeout_is_refused(dsvideo, text):
    status, output = dsvideo("doctor", "--startup_timeout", text)
    assert status == 2
    assert "--startup_timeout" in output


def test_a_card_that_works_is_named():
    status, output = doctor(card_environment(V100), "--json")
    checks = json.loads(output)["checks"]
    assert status == 0, output
    assert checks["device"]["detail"].startswith("Tesla V100-SXM2-16GB, ")
    assert checks["bf16"]["fix"] == "Use --precision fp16."

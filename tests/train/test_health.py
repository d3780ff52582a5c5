from benchmarks.harness import plan_for
from dsvideo.train.console import Console
from dsvideo.train.health import Health


def test_a_long_wait_for_data_is_mentioned_once(capsys):
    health = Health(plan_for("demo"), 0.25, Console(speaks=True))
    for share in (0.9, 0.1, 0.19, 0.19, 0.19):  # the first update always waits
        health.waited(share)
    assert not capsys.readouterr().out
    for _ in range(9):
        health.waited(0.3)
    assert capsys.readouterr().out.count("dsvideo prepare") == 1


def test_a_lost_mount_is_not_averaged_away_by_a_long_good_run():
    health = Health(plan_for("demo"), 0.25, Console(speaks=False))
    assert not any(health.unreadable(["broken"] * 6, 64) for _ in range(1000))
    assert "82 of the last 256" in health.unreadable(["gone"] * 64, 64)

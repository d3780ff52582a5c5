import json

from tests.distributed.cluster.hosts import outcomes, start_ranks
from tests.doctor.test_doctor import break_import
from tests.ranks import PYTHONPATH


def test_two_hosts_are_timed_and_compared(hosts, tmp_path):
    break_import(hosts[1].local, "decord")
    (hosts[1].local / "timm-0.1.dist-info").mkdir()
    (hosts[1].local / "timm-0.1.dist-info/METADATA").write_text("Name: timm\nVersion: 0.1\n")
    command = ["bash", "-c", "dsvideo doctor --json --startup_timeout 5m 2>/dev/null"]
    ranks = start_ranks(hosts, [command] * 2, tmp_path, PYTHONPATH=f"{tmp_path}/local:{PYTHONPATH}")
    (status, output), second = outcomes(ranks, tmp_path)
    assert (status, second) == (0, (0, "")), output
    report = json.loads(output)
    assert report["network_gbits"] > 0
    assert "2 on 2 hosts" in report["checks"]["ranks"]["detail"]
    assert report["checks"]["versions"]["detail"] == f"timm is {report['versions']['timm']} on node1 but 0.1 on node2"
    assert "libdecord.so" in report["checks"]["decord on node2"]["detail"]

"""sley run on several nodes."""

import json
import signal

import pytest
from hosts import DIGEST, LAYOUTS, ROOT, SLEY, error, expected, needs_real_hosts, output, sums


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_bits_of_one_host(cluster, name):
    assert output(*cluster.nodes(LAYOUTS[name], DIGEST)) == expected(LAYOUTS[name])


@pytest.mark.parametrize("layout", [[0, 1, 0, 1], [1, 0, 0, 2, 1]])
def test_so_do_interleaved_ranks(cluster, layout):
    cluster.layout = layout
    root = {"SLEY_ROOT": f"{ROOT[:-1]}{1 + layout[0]}"} if ROOT != "127.0.0.1" else {}
    ranks = [cluster.rank(r, len(layout), program=[DIGEST], **root) for r in range(len(layout))]
    assert output(*ranks) == expected(layout)


def test_ranks_get_torchruns_variables(cluster):
    names = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE"
    script = (
        "echo $" + names.replace(" ", " $") + ",$MASTER_ADDR $SLEY_ROOT,$MASTER_PORT,$SLEY_JOB_ID"
    )
    lines = [line.split(",") for line in output(*cluster.nodes([0, 1, 1], "sh", "-c", script))]
    assert [line[0] for line in lines] == ["0 0 3 1 0 2", "1 0 3 2 1 2", "2 1 3 2 1 2"]
    assert lines[0][1:] == lines[1][1:] == lines[2][1:]
    assert lines[0][1] == f"{ROOT} {ROOT}:{cluster.port}"
    assert int(lines[0][2]) != cluster.port


@needs_real_hosts
def test_the_master_may_be_an_ipv6_address(cluster):
    assert output(*cluster.nodes([0, 0, 1], DIGEST, master="[fd77::1]")) == expected([0, 0, 1])


def test_a_failed_rank_is_reported_by_its_number_in_the_job(cluster):
    first, second = cluster.nodes([0, 0, 1], "sh", "-c", "test $RANK != 2")
    assert "rank 2 (pid" in error(second)
    output(first)


def test_a_missing_node_is_named(cluster):
    text = error(cluster.node(0, 2, 1, "true", SLEY_TIMEOUT=0.5))
    assert "the nodes did not meet" in text and "rank 1" in text


def test_a_waiting_launcher_can_be_ended(cluster):
    launcher = cluster.node(1, 2, 1, "true")
    with pytest.raises(Exception, match="timed out"):
        launcher.wait(0.3)
    launcher.terminate()
    assert launcher.communicate(timeout=60) == ("", "")
    assert launcher.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nodes 2 --node-rank 0", "--nodes 2 needs --master HOST:PORT"),
        ("--nodes 2 --master a:1", "--nodes 2 needs --node-rank R"),
        ("--nodes 2 --node-rank 2 --master a:1", "the last node is 1"),
        ("--node-rank 1", "--node-rank needs --nodes N"),
        ("--master a:1", "--master needs --nodes N"),
        ("--nodes 0", "--nodes takes a whole number from 1"),
        *((f"--nodes 1 --master {m}", "[ADDRESS]:PORT") for m in ("a", ":1", "::1:1", "[::1]")),
        *((f"--nodes 1 --master a:{p}", "from 1 to 65535") for p in ("", "0", "65536", "1x", "-1")),
    ],
)
def test_bad_flags_are_explained(cluster, flags, message):
    launcher = cluster.start(0, SLEY, "run", "-n", 1, *flags.split(), "true")
    assert message in error(launcher)
    assert launcher.returncode == 2


def test_a_benchmark_joins_the_job(cluster):
    flags = ["-b", "1K", "-e", "1K", "--time", 0, "--json"]
    first, second = cluster.nodes([0, 1, 1], SLEY, "bench", "allreduce", *flags)
    assert output(second) == []
    [row] = json.loads(first.communicate()[0])
    assert (row["ranks"], row["out_of_place"]["wrong"]) == (3, 0)


def test_the_demo_joins_the_job(cluster):
    lines = output(*cluster.nodes([0, 1], SLEY, "demo"))
    assert sum(line.startswith("check  passed") for line in lines) == 1


def test_one_node_needs_no_master(cluster):
    cluster.layout = [0]
    launcher = cluster.start(0, SLEY, "run", "-n", 2, "--nodes", 1, DIGEST, "sum")
    assert output(launcher) == sums([0, 0])

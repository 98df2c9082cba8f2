"""Start-up across hosts: odd networks, odd orders, and mistakes."""

import contextlib
import os
import random
import socket
import subprocess
import time
from pathlib import Path

import pytest
from hosts import DIGEST, ROOT, SLEY, error, needs_real_hosts, output, sums, until


def ip(host, *lines):
    command = ["ip", "-n", f"host{host}", "-batch", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


def call_root(cluster):
    """A connection to the job's own root, once it listens."""

    def attempt():
        with contextlib.suppress(ConnectionRefusedError):
            return cluster.enter_context(socket.create_connection((ROOT, cluster.port)))

    return until(attempt)


@pytest.mark.parametrize("order", [(3, 2, 1, 0), (1, 0, 3, 2)])
def test_ranks_may_come_late_and_in_any_order(cluster, order):
    cluster.layout = [0, 0, 1, 1]
    ranks = []
    for rank in order:
        ranks.append(cluster.rank(rank, 4, SLEY_HEARTBEAT_TIMEOUT=5))
        time.sleep(0.2)
    assert output(*ranks) == sums(cluster.layout)


def test_a_rank_may_be_later_than_a_heartbeat_may(cluster):
    early = [cluster.rank(rank, 3, SLEY_HEARTBEAT_TIMEOUT=3) for rank in (0, 1)]
    time.sleep(5)
    assert output(*early, cluster.rank(2, 3)) == sums([0, 1, 2])


@needs_real_hosts
@pytest.mark.parametrize("root", ["host0", "10.77.0.1", "fd77::1", "[fd77::1]:29400"])
def test_the_root_may_be_named_in_any_way(cluster, root):
    assert output(*(cluster.rank(r, 2, SLEY_ROOT=root) for r in range(2))) == sums([0, 1])


@needs_real_hosts
def test_hosts_may_reach_the_root_by_different_versions_of_ip(cluster):
    roots = ["host0", "fd77::1", "10.77.0.1"]
    assert output(*(cluster.rank(r, 3, SLEY_ROOT=roots[r]) for r in range(3))) == sums([0, 1, 2])


@needs_real_hosts
def test_hosts_may_have_only_ipv6(cluster):
    for host in range(2):
        ip(host, f"address del 10.77.0.{host + 1}/24 dev eth0")
        cluster.callback(ip, host, f"address add 10.77.0.{host + 1}/24 dev eth0")
    assert output(*(cluster.rank(r, 2, SLEY_ROOT="fd77::1") for r in range(2))) == sums([0, 1])


@pytest.fixture
def docker_bridges(cluster):
    """Each host has a bridge with one same address, which also has the default route."""
    for host in range(2):
        ip(
            host,
            "link add docker0 up type bridge",
            "link add veth0 up master docker0 type veth peer name veth1",
            "link set veth1 up",
            "address add 172.17.0.1/16 dev docker0",
            "route add default dev docker0",
        )
        cluster.callback(ip, host, "link del docker0", "link del veth0")


@needs_real_hosts
def test_a_docker_bridge_does_no_harm(cluster, docker_bridges):
    assert output(*(cluster.rank(r, 2) for r in range(2))) == sums([0, 1])
    by_id = cluster.start(0, os.environ["TRAFFIC"], "*from_an_id", TEST_HOSTS="0,1")
    output(by_id)


@needs_real_hosts
def test_a_hostname_that_resolves_to_loopback_does_no_harm(cluster):
    Path("hosts").write_text("127.0.0.1 localhost\n127.0.1.1 host0\n")
    debian = "mount --bind hosts /etc/hosts &&"
    cluster.layout = [0, 0, 1]
    ranks = [cluster.rank(r, 3, SLEY_ROOT="host0", before=debian * (r < 2)) for r in range(3)]
    assert output(*ranks) == sums(cluster.layout)


@needs_real_hosts
def test_the_interface_can_be_chosen(cluster):
    ip(0, "link add fast0 up type veth peer name fast0 netns host1")
    cluster.callback(ip, 0, "link del fast0")
    for host in range(2):
        ip(host, f"address add 10.78.0.{host + 1}/24 dev fast0", "link set fast0 up")

    def bytes_on_fast0(**variables):
        output(*(cluster.rank(r, 2, program=[DIGEST], **variables) for r in range(2)))
        return int(Path("/sys/class/net/fast0/statistics/tx_bytes").read_text())

    assert bytes_on_fast0() < 20_000 < 500_000 < bytes_on_fast0(SLEY_INTERFACE="fast0")
    for rank in [cluster.rank(r, 2, SLEY_INTERFACE="absent0", SLEY_TIMEOUT=20) for r in range(2)]:
        assert "absent0" in error(rank)


def test_missing_ranks_are_named_on_every_host(cluster):
    other = cluster.rank(2, 4)
    until(lambda: "memfd:sley" in Path(f"/proc/{other.pid}/maps").read_text())
    root = cluster.rank(0, 4, SLEY_TIMEOUT=3)
    for text in error(root), error(other):
        assert "ranks 1" in text and "3" in text


def test_a_root_that_refuses_is_named(cluster):
    text = error(cluster.rank(1, 2, SLEY_TIMEOUT=0.5))
    assert f"{ROOT}:{cluster.port}" in text and "refused" in text


@needs_real_hosts
@pytest.mark.parametrize("root", ["10.77.0.99", "10.99.0.1", "absent.invalid"])
def test_so_is_one_that_is_silent_or_unknown(cluster, root):
    text = error(cluster.rank(1, 2, SLEY_ROOT=root, SLEY_TIMEOUT=0.5))
    assert "could not reach" in text and root in text


@needs_real_hosts
def test_a_duplicate_rank_is_refused(cluster):
    ranks = [cluster.rank(0, 3), cluster.rank(1, 3), cluster.rank(1, 3, host=2)]
    for rank in ranks:
        assert "rank 1 joined twice" in error(rank)


def test_another_size_is_refused(cluster):
    for rank in [cluster.rank(0, 2), cluster.rank(1, 3)]:
        assert "size" in error(rank)


def test_another_jobs_rank_is_refused_and_does_no_harm(cluster):
    root = cluster.rank(0, 2)
    assert "another job" in error(cluster.rank(1, 2, SLEY_JOB_ID="other"))
    assert output(root, cluster.rank(1, 2)) == sums([0, 1])


def test_another_version_is_refused(cluster):
    """A mock root repeats the real one's greeting, with another version in it."""
    version = output(cluster.start(0, SLEY, "--version"))[0].split()[-1].encode()
    cluster.rank(0, 2)
    greeting = call_root(cluster).recv(4096)
    assert version in greeting
    mock = cluster.enter_context(socket.create_server((ROOT, 0)))
    rank = cluster.rank(1, 2, SLEY_ROOT=f"{ROOT}:{mock.getsockname()[1]}", SLEY_JOB_ID="mocked")
    cluster.enter_context(mock.accept()[0]).sendall(greeting.replace(version, b"9" * len(version)))
    text = error(rank)
    assert "another version" in text and "9" * len(version) in text


def test_strays_neither_stall_nor_join(cluster):
    root = cluster.rank(0, 2)
    greeting = call_root(cluster).recv(4096)
    noise = random.Random(1)
    junk = [b"GET / HTTP/1.1\r\n\r\n", b"\0" * 100, b"\xff" * 100, greeting, greeting[:5]]
    for data in junk + [noise.randbytes(4**i) for i in range(9)]:
        with contextlib.suppress(ConnectionError):
            call_root(cluster).sendall(data)
    for _ in range(100):
        call_root(cluster)  # and stay silent
    call_root(cluster).close()
    assert output(root, cluster.rank(1, 2)) == sums([0, 1])


@needs_real_hosts
def test_a_job_on_one_host_opens_no_port_and_loads_no_ucx(cluster):
    """Rank 0 is looked at while it waits, on a host that has no other sockets."""
    script = f"test $RANK = 0 || until test -e go; do sleep 0.05; done; exec {DIGEST} sum"
    loads = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": "loads"}
    launcher = cluster.start(3, SLEY, "run", "-n", 2, "sh", "-c", script, **loads)

    def sockets(kind):
        return Path(f"/proc/{launcher.pid}/net/{kind}").read_text().splitlines()[1:]

    until(lambda: any("sley" in line for line in sockets("unix")))
    time.sleep(1.5)
    orphan = "0"  # the inode of an earlier test's connection that is still closing
    for kind in ("tcp", "tcp6", "udp", "udp6"):
        assert [line for line in sockets(kind) if line.split()[9] != orphan] == []
    Path("go").touch()
    assert output(launcher) == sums([0, 0])
    libraries = "".join(path.read_text() for path in Path().glob("loads.*"))
    assert "libsley" in libraries and "libucp" not in libraries

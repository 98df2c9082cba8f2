"""Starting programs on the four hosts of `scripts/hosts --layout 0,1,2,3`, or on its fallback."""

import contextlib
import functools
import os
import random
import shlex
import socket
import subprocess
import time
from pathlib import Path

import pytest

SLEY = os.environ["COMMAND_UNDER_TEST"]
DIGEST = os.environ["DIGEST"]
REMOTE_SHELL = str(Path(__file__).with_name("remote_shell"))
PATIENCE = 120  # seconds; only a hang should reach it

REAL = "TEST_HOSTS" in os.environ
ROOT = "10.77.0.1" if REAL else "127.0.0.1"  # host 0, on which the tests themselves run
LAYOUTS = {"2x2": [0, 0, 1, 1], "3+1": [0, 0, 0, 1], "4x1": [0, 1, 2, 3]}

needs_real_hosts = pytest.mark.skipif(not REAL, reason="there are no network namespaces")


def free_port():
    """One below those that the kernel hands out, which any connection could take meanwhile."""
    while True:
        port = random.SystemRandom().randrange(15000, 29000)
        with contextlib.suppress(OSError), socket.create_server(("", port)):
            return port


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


class Cluster(contextlib.ExitStack):
    """Processes that end with the test. Without real hosts, `layout` says who pretends what."""

    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.layout = [0, 1, 2, 3]

    def start(self, host, *command, before="", **variables):
        words = shlex.join(map(str, command))
        if not REAL:
            variables["SLEY_HOSTS"] = ",".join(map(str, self.layout))
        process = subprocess.Popen(
            [*([REMOTE_SHELL, f"host{host}"] if REAL else ["sh", "-c"]), f"{before} exec {words}"],
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def rank(self, rank, size, host=None, program=(DIGEST, "sum"), **variables):
        """One rank, started by hand."""
        job = {"SLEY_ROOT": f"{ROOT}:{self.port}", "SLEY_JOB_ID": self.port}
        variables = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": 1, **job, **variables}
        return self.start(self.layout[rank] if host is None else host, *program, **variables)

    def node(self, node, nodes, ranks, *program, master=ROOT, **variables):
        flags = f"-n {ranks} --nodes {nodes} --node-rank {node} --master {master}:{self.port}"
        return self.start(node, SLEY, "run", *flags.split(), *program, **variables)

    def nodes(self, layout, *program, **options):
        self.layout = layout
        count = max(layout) + 1
        return [self.node(n, count, layout.count(n), *program, **options) for n in range(count)]


def output(*processes):
    """The lines that the processes print, in sorted order. They must all succeed."""
    results = [process.communicate(timeout=PATIENCE) for process in processes]
    assert not any(process.returncode for process in processes), "".join(e for _, e in results)
    return sorted(line for out, _ in results for line in out.splitlines())


def error(process):
    text = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode > 0, text
    return text


@functools.cache
def hashes_on_one_host(size):
    env = {name: value for name, value in os.environ.items() if name != "SLEY_HOSTS"}
    command = [SLEY, "run", "-n", str(size), DIGEST]
    lines = subprocess.check_output(command, env=env, text=True, timeout=PATIENCE).splitlines()
    assert all(line.endswith(" " + "y" * size) for line in lines)
    return [line.split()[3] for line in sorted(lines)]


def expected(layout, hashes=None):
    """What `digest` prints on a layout: the bits of one host, and shared memory within each."""
    hashes = hashes or hashes_on_one_host(len(layout))
    near = ["".join("y" if other == host else "n" for other in layout) for host in layout]
    return [f"rank {r} hash {hashes[r]} near {near[r]}" for r in range(len(layout))]


def sums(layout):
    """The same for `digest sum`."""
    return expected(layout, [len(layout)] * len(layout))

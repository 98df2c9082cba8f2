"""sley run, with real processes, signals and terminals."""

import contextlib
import os
import pty
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import PATIENCE, SLEY, sley, succeed, until

# Notes each signal that it gets, and ends when told to.
LISTENER = """
import os, signal, time
log = os.open("signals." + os.environ["RANK"], os.O_CREAT | os.O_WRONLY)
os.set_blocking(log, False)
signal.set_wakeup_fd(log)
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"):
    signal.signal(getattr(signal, name), lambda *_: None)
with open("pid." + os.environ["RANK"], "w") as file:
    print(os.getpid(), file=file)
while not os.path.exists("stop"):
    time.sleep(0.01)
"""
LISTEN = [sys.executable, "-S", "-c", LISTENER]


def pid_in(name):
    path = Path(name)
    until(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text())


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def signals_of(rank):
    return list(Path(f"signals.{rank}").read_bytes())


@contextlib.contextmanager
def job(flags, *program, before=()):
    """A launcher that leads its own process group, as under a shell."""
    command = [*before, SLEY, "run", *flags.split(), *program]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=os.setpgrp
    ) as launcher:
        try:
            yield launcher
        finally:
            launcher.kill()


@contextlib.contextmanager
def terminal(*program):
    pid, master = pty.fork()
    if pid == 0:
        os.execv(SLEY, [SLEY, "run", "-n", "2", "--grace", "600", *program])
    try:
        yield pid, master
    finally:
        os.close(master)


def read_until(master, text):
    seen = b""
    while text not in seen:
        assert select.select([master], [], [], PATIENCE)[0], seen
        seen += os.read(master, 1024)


def environments(ranks, **options):
    succeed(f"run -n {ranks} sh -c", "env -0 > env.$RANK", **options)
    entries = [Path(f"env.{rank}").read_text().split("\0")[:-1] for rank in range(ranks)]
    return [dict(entry.split("=", 1) for entry in rank) for rank in entries]


def test_ranks_get_the_environment_of_torchrun(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    ranks = environments(3, env={"RANK": "7", "SLEY_JOB_ID": "outer"})
    for rank, env in enumerate(ranks):
        assert env["RANK"] == env["LOCAL_RANK"] == env["ROLE_RANK"] == str(rank)
        assert env["WORLD_SIZE"] == env["LOCAL_WORLD_SIZE"] == env["ROLE_WORLD_SIZE"] == "3"
        assert (env["GROUP_RANK"], env["GROUP_WORLD_SIZE"]) == ("0", "1")
        assert env["OMP_NUM_THREADS"] == "1"
        for shared in ("SLEY_JOB_ID", "TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"):
            assert env[shared] == ranks[0][shared]

    (alone,) = environments(1)
    assert "OMP_NUM_THREADS" not in alone
    assert len({"outer", ranks[0]["SLEY_JOB_ID"], alone["SLEY_JOB_ID"]}) == 3
    assert environments(2, env={"OMP_NUM_THREADS": "5"})[1]["OMP_NUM_THREADS"] == "5"


def test_the_masters_port_is_free():
    def is_free(env):
        with socket.socket() as store, contextlib.suppress(OSError):
            store.bind((env["MASTER_ADDR"], int(env["MASTER_PORT"])))
            return True

    # Any other program may have taken it since.
    assert any(is_free(*environments(1)) for _ in range(5))


def test_two_jobs_at_once_each_find_their_own_ranks():
    with job("-n 2", os.environ["JOIN_JOB"], "10") as first:
        succeed("run -n 3", os.environ["JOIN_JOB"], "7")
        assert first.wait(PATIENCE) == 0


def test_arguments_and_pipes_pass_through():
    assert succeed("run -n1 -- printf '%s|' -n 'a b' --help '$x'").stdout == "-n|a b|--help|$x|"
    assert succeed("run --ranks=2 sh -c", "[ $RANK = 1 ] || cat", input="text").stdout == "text"


def masks(flags, within):
    show = "import os; os.write(1, b'%a\\n' % os.sched_getaffinity(0))"
    lines = succeed(
        f"run {flags}",
        sys.executable,
        "-Sc",
        show,
        preexec_fn=lambda: os.sched_setaffinity(0, within),
    ).stdout.splitlines()
    return [{int(cpu) for cpu in line.strip("{}").split(",")} for line in lines]


def test_ranks_are_bound_inside_the_mask():
    last = {max(os.sched_getaffinity(0))}
    assert masks("-n 2", last) == [last, last]
    two = set(sorted(os.sched_getaffinity(0))[:2])
    assert set(map(frozenset, masks("-n 2", two))) == {frozenset({cpu}) for cpu in two}
    assert masks("-n 3", two) == [two] * 3
    assert masks("-n 2 --no-bind", two) == [two] * 2


@pytest.mark.parametrize(
    ("content", "mode", "program", "status", "cause"),
    [
        (None, 0, "no-such-program", 127, "not found in PATH"),
        (None, 0, "./job", 127, "No such file"),
        ("#!/bin/sh\n", 0o755, "job", 127, "put ./ before"),
        ("#!/bin/sh\n", 0o644, "./job", 126, "Permission denied"),
        ("#!/bin/sh\r\n", 0o755, "./job", 127, "Unix line ends"),
    ],
)
def test_a_program_that_cannot_run_gets_one_message(content, mode, program, status, cause):
    if content:
        Path("job").write_bytes(content.encode())
        Path("job").chmod(mode)
    result = sley(f"run -n 4 {program}", env={"PATH": "/usr/bin:/bin"})
    assert result.returncode == status
    (line,) = result.stderr.splitlines()
    assert f"cannot execute {program}" in line
    assert cause in line


def test_the_first_failure_is_named_and_others_may_speak():
    script = """if [ $RANK = 2 ]; then echo $$ > pid.2; kill -SEGV $$; fi
    until [ -s pid.2 ] && ! kill -0 $(cat pid.2) 2>/dev/null; do sleep 0.01; done
    echo "rank $RANK lost a peer" >&2; exit 1"""
    result = sley("run -n 3 sh -c", "ulimit -c 0; " + script)
    assert result.returncode == 128 + signal.SIGSEGV
    assert f"run: rank 2 (pid {pid_in('pid.2')}) was killed by signal 11 (SIGSEGV" in result.stderr
    assert "rank 0 lost a peer" in result.stderr
    assert "later, rank 1" in result.stderr


def test_the_first_failure_is_known_to_a_launcher_that_was_not_looking():
    with job("-n 3 sh -c", "echo $$ > pid.$RANK; exec sleep 600") as launcher:
        pids = [pid_in(f"pid.{rank}") for rank in range(3)]
        launcher.send_signal(signal.SIGSTOP)
        until(lambda: state(launcher.pid) == "T")
        for pid in reversed(pids):
            os.kill(pid, signal.SIGKILL)
            until(lambda pid=pid: state(pid) == "Z")
        launcher.send_signal(signal.SIGCONT)
        assert launcher.communicate(timeout=PATIENCE)[1].startswith("sley run: rank 2 ")


def test_a_failure_ends_stubborn_and_stopped_ranks_and_their_children():
    script = """case $RANK in
    0) trap '' TERM; echo $$ > pid.stubborn; exec sleep 600;;
    1) trap 'echo > asked; exit' TERM; echo $$ > pid.stopped; kill -STOP $$; sleep 600 & wait;;
    2) sleep 600 & echo $! > pid.child; (setsid sleep 600 & echo $! > pid.daemon); wait;;
    3) until [ -e stop ]; do sleep 0.01; done; exit 3;;
    esac"""
    with job("-n 4 --grace 2 sh -c", script) as launcher:
        pids = [pid_in(f"pid.{name}") for name in ("stubborn", "stopped", "child", "daemon")]
        until(lambda: state(pids[1]) == "T")
        Path("stop").touch()
        errors = launcher.communicate(timeout=PATIENCE)[1]
    assert launcher.returncode == 3
    assert "rank 3" in errors
    assert "exited with status 3; ending the others" in errors
    assert Path("asked").exists()
    assert [state(pid) for pid in pids] == ["Z"] * 4


def test_keep_going_lets_the_others_finish():
    result = sley(
        "run -n 2 --keep-going --grace 0 sh -c", "[ $RANK = 0 ] && exit 5; sleep 1.2; echo done"
    )
    assert (result.returncode, result.stdout) == (5, "done\n")
    assert "rank 0" in result.stderr


def test_children_that_the_launcher_inherits_are_spared():
    script = 'sleep 600 >/dev/null 2>&1 & echo $! > pid.older; exec "$0" run -n 1 false'
    assert subprocess.run(["sh", "-c", script, SLEY], timeout=PATIENCE).returncode == 1
    older = pid_in("pid.older")
    assert state(older) != "Z"
    os.kill(older, signal.SIGKILL)


@pytest.mark.parametrize(
    ("number", "ranks"),
    [
        (signal.SIGINT, ["-n2"]),
        (signal.SIGTERM, ["-n2", "setsid"]),
        (signal.SIGHUP, ["-n1", SLEY, "run", "-n2", "--grace", "600"]),
    ],
)
def test_a_signal_to_the_group_arrives_once(number, ranks):
    with job("--grace 600", *ranks, *LISTEN) as launcher:
        pid_in("pid.0"), pid_in("pid.1")
        os.killpg(launcher.pid, number)
        until(lambda: signals_of(0) and signals_of(1))
        launcher.send_signal(signal.SIGUSR1)
        until(lambda: signal.SIGUSR1 in signals_of(0) and signal.SIGUSR1 in signals_of(1))
        Path("stop").touch()
        assert launcher.wait(PATIENCE) == -number
    assert signals_of(0) == signals_of(1) == [number, signal.SIGUSR1]


def test_nohup_is_respected():
    with job("-n 1", *LISTEN, before=["sh", "-c", 'trap "" HUP; exec "$@"', "sh"]) as launcher:
        pid_in("pid.0")
        launcher.send_signal(signal.SIGHUP)
        Path("stop").touch()
        assert launcher.wait(PATIENCE) == 0


def test_ctrl_c_arrives_once_and_a_second_kills():
    with terminal(*LISTEN) as (launcher, master):
        pids = pid_in("pid.0"), pid_in("pid.1")
        os.write(master, b"\x03")
        until(lambda: signals_of(0) and signals_of(1))
        time.sleep(0.3)  # or the second would pass for an echo of the first
        os.write(master, b"\x03")
        until(lambda: state(launcher) == "Z")
        assert os.WTERMSIG(os.waitpid(launcher, 0)[1]) == signal.SIGINT
    assert signals_of(0) == signals_of(1) == [signal.SIGINT]
    assert [state(pid) for pid in pids] == ["Z"] * 2


def test_a_rank_can_read_the_terminal():
    with terminal("sh", "-c", '[ $RANK = 1 ] || { read line; echo "got $line"; }') as (pid, master):
        os.write(master, b"text\n")
        read_until(master, b"got text")
        assert os.waitpid(pid, 0)[1] == 0


def test_ctrl_z_stops_the_ranks_too():
    with job("-n 2 sh -c", "echo $$ > pid.$RANK; exec sleep 600") as launcher:
        pids = launcher.pid, pid_in("pid.0"), pid_in("pid.1")
        os.killpg(launcher.pid, signal.SIGTSTP)
        until(lambda: all(state(pid) == "T" for pid in pids))
        os.killpg(launcher.pid, signal.SIGCONT)
        until(lambda: all(state(pid) in "RS" for pid in pids))


def test_nothing_outlives_a_killed_launcher():
    script = "sleep 600 & echo $! > child.$RANK; echo $$ > pid.$RANK; wait"
    with job("-n 2 sh -c", script) as launcher:
        pids = [pid_in(f"{name}.{rank}") for name in ("pid", "child") for rank in (0, 1)]
        launcher.kill()
        until(lambda: all(state(pid) == "Z" for pid in pids))

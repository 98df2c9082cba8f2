"""`sley top`, `sley explain`, warnings, the stragglers' summary and traces, on real jobs."""

import contextlib
import functools
import gzip
import json
import os
import re
import resource
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from command import PATIENCE, sley, succeed, until

LAYOUTS = pytest.mark.parametrize("hosts", ["", "0,0,1,1"], ids=["one host", "two hosts"])
RECORDS = Path(__file__).parent / "records"
ERRORS = Path("errors")
RANK_2 = r"rank 2 \(pid \d+ on \S+\)"
ALLREDUCE = r"operation 7, allreduce\(1024 x fp32, sum\)"
STOPPED = f"{RANK_2} has not entered {ALLREDUCE}; its process is stopped"


@functools.cache
def another_clock():
    """Runs a program with a monotonic clock that is an hour ahead, where the system allows that."""
    words = ["unshare", "--time", "--monotonic", "3600"]
    return words if subprocess.run([*words, "true"], capture_output=True).returncode == 0 else []


@contextlib.contextmanager
def job(trouble, *more, hosts="", **settings):
    """Four ranks with no launcher, which would kill the others when one fails."""
    if hosts and not os.environ.get("HAS_NETWORK"):
        pytest.skip("built without UCX")
    env = {
        **os.environ,
        "WORLD_SIZE": "4",
        "SLEY_JOB_ID": uuid.uuid4().hex,
        "SLEY_HOSTS": hosts,
        "SLEY_FLIGHT_DIR": "records",
        **{f"SLEY_{name.upper()}": str(value) for name, value in settings.items()},
    }
    with contextlib.ExitStack() as stack:
        errors = stack.enter_context(ERRORS.open("a"))
        ranks = []
        for rank in range(4):
            clock = another_clock() if hosts and hosts.split(",")[rank] != "0" else []
            process = subprocess.Popen(
                [*clock, os.environ["TROUBLE"], trouble, *more],
                env={**env, "RANK": str(rank)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
            ranks.append(stack.enter_context(process))
            stack.callback(process.kill)
        assert [rank.stdout.readline() for rank in ranks] == [b"ready\n"] * 4
        for rank in ranks:
            rank.stdin.close()
        yield ranks


def errors_of(ranks):
    for rank in ranks:
        rank.wait(PATIENCE)
    return ERRORS.read_text()


def verdict(result):
    (line,) = re.findall(r"^Verdict: (.*)$", result.stdout, re.M)
    return line


def await_verdict(pattern, ranks):
    deadline = time.monotonic() + PATIENCE
    while True:
        result = succeed("top", *(str(rank.pid) for rank in ranks))
        if re.fullmatch(pattern, verdict(result)) or time.monotonic() > deadline:
            assert re.fullmatch(pattern, verdict(result)), result.stdout
            return result
        time.sleep(0.1)


@LAYOUTS
def test_top_sees_a_stopped_rank(hosts):
    with job("stop", hosts=hosts) as ranks:
        live = await_verdict(STOPPED, ranks)
    assert re.search(r"^\*   2 .* stopped +after 6, allreduce\(1 x fp32, sum\)$", live.stdout, re.M)


@LAYOUTS
def test_explain_agrees_after_the_timeout_and_a_warning_comes_first(hosts):
    with job("timeout", hosts=hosts) as ranks:
        errors = errors_of(ranks[:2] + ranks[3:])
    facts = f": rank 2 did not arrive; {RANK_2} last finished operation 6"
    assert re.search(f"warning: .*{ALLREDUCE}, is still waiting after [0-9.]+ s{facts}", errors)
    assert errors.count("warning") == (2 if hosts else 1)
    assert len(re.findall(f"error: {ALLREDUCE}, timed out after 3 s{facts}", errors)) == 3
    files = sorted(str(path) for path in Path("records").iterdir())
    assert len(files) == (2 if hosts else 1)
    assert re.fullmatch(STOPPED, verdict(succeed("explain", *files)))
    assert re.fullmatch(STOPPED, verdict(succeed("explain", env={"SLEY_FLIGHT_DIR": "records"})))


@pytest.mark.parametrize(
    ("trouble", "pattern", "warning"),
    [
        ("signal", f"{RANK_2} keeps rank 1 waiting for a signal", "for a signal from rank"),
        (
            "members",
            f"{RANK_2} has not come to the barrier that rank 1 is at",
            "with ranks? (., )?2",
        ),
        ("circle", "deadlock among ranks 0-3", "for a message"),
    ],
)
def test_top_sees_the_waits_that_are_not_collectives(trouble, pattern, warning):
    with job(trouble, hosts="0,1,0,1" * (trouble == "signal"), warn_after=0.3) as ranks:
        await_verdict(pattern, ranks)
        until(lambda: re.search(warning, ERRORS.read_text()))


@LAYOUTS
@pytest.mark.parametrize(
    ("trouble", "pattern"),
    [
        ("die", f"{RANK_2} died after operation 6, allreduce.*"),
        (
            "mismatch",
            rf"{RANK_2} called allreduce\(1000 x .* 7, but rank \d called allreduce\(1024 .*",
        ),
    ],
)
def test_explain_names_the_first_cause(hosts, trouble, pattern):
    with job(trouble, hosts=hosts) as ranks:
        errors_of(ranks)
    assert re.fullmatch(pattern, verdict(succeed("explain records")))


def test_top_finds_a_death_that_no_rank_has_noticed_and_names_stay_text():
    name = 'a"b\\c\n\x1b[2J\udcff'
    with job("idle", name) as ranks:
        healthy = await_verdict("no rank is held up, after 6 operations.*", ranks)
        assert "\x1b" not in healthy.stdout and healthy.stdout.count("outside Sley") == 4
        ranks[2].kill()
        ranks[2].wait()
        del ranks[2]
        dead = await_verdict(f"{RANK_2} died after operation 6.*", ranks)
        text = succeed(f"top --json {ranks[0].pid}").stdout
    assert json.loads(text)["name"] == name.replace("\udcff", "\ufffd")
    assert verdict(succeed("explain -", input=text)) == verdict(dead)


def test_top_says_why_it_has_nothing_to_show():
    assert "found no running communicator" in sley(f"top {os.getpid()}").stderr
    assert "there is no process 2147483647" in sley("top 2147483647").stderr
    assert sley("top job").returncode == 2


def test_format_1_keeps_opening():
    result = succeed("explain --history", str(RECORDS))
    assert re.fullmatch(STOPPED, verdict(result))
    assert result.stdout.count("s before  allreduce") == 4 * 7 - 1


def test_records_as_people_pass_them_on():
    first, second = (path.read_bytes() for path in sorted(RECORDS.iterdir()))
    expected = verdict(succeed("explain", str(RECORDS)))
    pretty = json.dumps(json.loads(second), indent=2).encode().replace(b"\n", b"\r\n")
    Path("joined").write_bytes(b"\xef\xbb\xbf" + first + b"\r\n\xef\xbb\xbf" + pretty)
    assert verdict(succeed("explain joined")) == expected
    for text, cause in [
        (b"", "is empty"),
        (first[:900], "not a whole flight record"),
        (gzip.compress(first), "gunzip"),
        (first.decode().encode("utf-16"), "UTF-16"),
        (b"[" * 100000, "not a whole flight record"),
        (b'{"traceEvents": []}', "not a flight record"),
        (first.replace(b'"version":1', b'"version":2'), "has format 2"),
        (first.replace(b'"version":1', b'"version":"1"'), "version must be a whole number"),
        (first.replace(b'"ranks":[2]', b'"ranks":[null]'), "ranks must be whole numbers"),
        (first.replace(b'"pid":', b'"pad":'), "damaged"),
    ]:
        Path("bad").write_bytes(text)
        result = sley("explain bad joined")
        assert result.returncode == 1 and cause in result.stderr
        assert verdict(result) == expected


def test_a_damaged_file_hides_no_other_in_its_folder():
    Path("folder").mkdir()
    Path("folder/sley-flight-0.json").write_text("{")
    for path in RECORDS.iterdir():
        Path("folder", path.name).write_bytes(path.read_bytes())
    result = sley("explain folder")
    assert result.returncode == 1 and "sley-flight-0.json is not a whole" in result.stderr
    assert verdict(result) == verdict(succeed("explain", str(RECORDS)))


def test_a_death_that_one_host_saw_stands_in_any_order_of_files():
    record = json.loads(min(RECORDS.iterdir()).read_text())
    assert record["ranks"][2]["mirror"]
    for name, state in [("early", "dead"), ("late", "alive")]:
        record["ranks"][2]["state"] = state
        record["time"] += 1
        Path(name).write_text(json.dumps(record))
    for files in "early late", "late early":
        assert re.fullmatch(f"{RANK_2} died .*", verdict(succeed(f"explain {files}")))


@LAYOUTS
def test_the_summary_and_the_trace_show_the_straggler(hosts):
    Path("trace.json").write_text('{"traceEvents":[{"name":"sley-trace","of an earlier run":')
    with job("late", hosts=hosts, stragglers="on", trace="trace.json") as ranks:
        lines = errors_of(ranks).splitlines()
    rows = [line.split()[1:] for line in lines[2:]]
    assert len(rows) == 4 and rows[0][0] == "2" and float(rows[0][2]) > 0.3
    assert all(float(row[4]) > 0.3 for row in rows[1:])

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert sorted(names.values()) == [f"rank {rank}" for rank in range(4)]
    # Two hosts' clocks, here an hour apart, are matched only as well as their messages are prompt.
    slack_us = 5_000_000 if hosts else 1
    for number in range(1, 10):
        calls = [e for e in events if e["name"] == "allreduce" and e["args"]["number"] == number]
        # On one clock, no rank leaves an allreduce before the last has entered it.
        assert len(calls) == 4
        assert max(e["ts"] for e in calls) <= min(e["ts"] + e["dur"] for e in calls) + slack_us
    assert any(e["name"] == "receive" for e in events) == bool(hosts)


def test_a_trace_has_tiles_beside_transfers_and_replaces_no_other_file():
    small = "bench gmm -n 2 --rows 8,8 -K 16 -N 256 --time 0"
    succeed(small, env={"SLEY_TRACE": "trace.json"})
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {"tile", "reduce", "gather", "gmm_allreduce"} <= {e["name"] for e in events}
    Path("notes").write_text("mine")
    result = sley(small, env={"SLEY_TRACE": "notes"})
    assert result.returncode == 1 and "is not a trace" in result.stderr
    assert Path("notes").read_text() == "mine"


def test_a_trace_stops_short_of_the_limit_on_file_size():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))

    busy = os.environ["TROUBLE"], "busy"
    env = {"SLEY_TRACE": "trace.json"}
    result = succeed("run -n 1", *busy, env=env, input="", preexec_fn=limit)
    assert "cannot add to the trace" in result.stderr
    assert json.loads(Path("trace.json").read_text())["traceEvents"]

"""The collectives' benchmarks, sley tune, and the planner's explanation."""

import json
import os
import re
from pathlib import Path

import pytest
from command import WRONG_RESULT, sley, succeed

# The ratio of bus to algorithm bandwidth at 3 ranks.
BUS_FACTORS = {"allreduce": 4 / 3, "reduce": 1, "broadcast": 1, "sendrecv": 1} | dict.fromkeys(
    ["allgather", "allgatherv", "reduce-scatter", "reduce-scatterv"]
    + ["alltoall", "alltoallv", "gather", "scatter"],
    2 / 3,
)
# With these, the results of the largest size are written past the caches.
SMALL_CACHES = {"HWLOC_SYNTHETIC": "pack:1 l3:1(size=1MiB) l2:1024(size=256KiB) pu:1"}
QUICK_TUNE = "tune -e 16K --time 0"


@pytest.mark.parametrize(("name", "factor"), BUS_FACTORS.items())
def test_every_collective_is_timed_and_right(name, factor):
    root = "--root 2" if name in ("reduce", "broadcast", "gather", "scatter") else ""
    line = f"bench {name} -n 3 -b 12 -e 768K -f 256 --dtype bf16 --time 0 --json {root}"
    rows = json.loads(succeed(line, "--no-bind", env=SMALL_CACHES).stdout)
    assert [row["size"] for row in rows] == [12, 3072, 786432]
    for row in rows:
        assert (row["in_place"] is None) == (name == "sendrecv")
        for form in filter(None, (row["out_of_place"], row["in_place"])):
            assert form["wrong"] == 0
            assert form["algbw"] == pytest.approx(row["size"] / form["time_us"] / 1e3, rel=1e-3)
            assert form["busbw"] == pytest.approx(form["algbw"] * factor, rel=1e-3)


def test_the_table_names_the_algorithm():
    line = "bench allreduce -b 64KiB -e 64k --op max --time 0"
    (row,) = re.findall(r"^ .*", succeed(line, env={"SLEY_ALLREDUCE": "ring"}).stdout, re.MULTILINE)
    words = row.split()
    assert words[:5] == ["65536", "16384", "fp32", "max", "-1"]
    assert (words[8], words[12], words[13]) == ("0", "0", "ring")
    assert "in-windows" in succeed(f"{line} --window", env={"SLEY_PROFILE": "off"}).stdout


def test_wrong_elements_are_counted():
    result = sley("bench allgather -n 3 -b 3K -e 3K --time 0 --json", env=WRONG_RESULT)
    assert result.returncode == 1
    assert json.loads(result.stdout)[0]["out_of_place"]["wrong"] == 3
    assert "6 elements were wrong" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench allreduce -b 1.5M", 'not "1.5M"'),
        ("bench allreduce -e 9999999999G", "at most 1T"),
        ("bench allreduce -b 2K -e 1K", "more than --max-bytes"),
        ("bench allreduce --root 1", "has no root"),
        ("bench gather --op max", "has no reduction"),
        ("bench gather --root 2", "last rank is 1"),
        ("tune -n 1", "nothing to tune"),
        ("info --dtype bf16", "goes with --allreduce"),
    ],
)
def test_a_mistake_is_named(line, message):
    result = sley(line)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_info_says_who_chose():
    env = {"SLEY_ALLREDUCE": "flag-in-line", "SLEY_PROFILE": "off"}
    assert "SLEY_ALLREDUCE names it" in succeed("info --allreduce 8", env=env).stdout
    text = succeed("info --allreduce 1M -n 5 --dtype bf16", env=env).stdout
    assert "524288 x bf16" in text
    assert "flag-in-line was asked for, and cannot serve" in text
    times = {name: float(us) for name, us in re.findall(r"  (\S+) +([\d.]+)(?!.*only|.*if)", text)}
    assert f"Choice: {min(times, key=times.get)}," in text


def test_the_library_finds_what_tune_wrote():
    env = {"XDG_CACHE_HOME": os.path.abspath("new/cache"), "SLEY_PROFILE": ""}
    succeed(f"{QUICK_TUNE} -n 3", env=env)
    succeed(f"{QUICK_TUNE} -n 2", env=env)
    (profile,) = Path("new/cache/sley").iterdir()
    for ranks in (2, 3):
        text = succeed(f"info --allreduce 4K -n {ranks}", env=env).stdout
        assert "the profile found it fastest" in text
        assert str(profile) in text

    profile.write_text(profile.read_text()[:-5])
    result = succeed("info --allreduce 4K", env=env)
    assert "cut short" in result.stderr
    assert "Profile: none" in result.stdout
    named = {"SLEY_PROFILE": str(profile)}
    assert sley("info --allreduce 4K", env=named).returncode == 1
    succeed(QUICK_TUNE, env=named)
    succeed("info --allreduce 4K", env=named)


def test_a_failed_tune_leaves_the_old_profile():
    Path("profile").write_text("old")
    result = sley(f"{QUICK_TUNE} -o profile", env={"SLEY_KERNEL": "fast"})
    assert result.returncode == 1
    assert (os.listdir(), Path("profile").read_text()) == (["profile"], "old")
    assert "cannot write nowhere/profile" in sley(f"{QUICK_TUNE} -o nowhere/profile").stderr

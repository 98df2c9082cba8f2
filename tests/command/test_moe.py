"""sley bench moe."""

import json

import pytest
from command import sley, succeed

SMALL = "bench moe --hidden 96 --experts 12 --top-k 3 --time 0"


def test_json_has_every_usual_case():
    cases = json.loads(succeed(f"{SMALL} --json").stdout)
    assert [(case["tokens"], case["routing"]) for case in cases] == [
        (tokens, routing) for tokens in (8, 128, 4096) for routing in ("uniform", "skewed")
    ]
    assert all(case["us"] > 0 and case["copy_us"] > 0 for case in cases)
    uniform, skewed = (case["most_rows"] / (4096 * 3) for case in cases[-2:])
    assert uniform < 1.05 and skewed > 1.3


def test_table():
    lines = succeed(f"{SMALL} -n 3 --tokens 5 --routing skewed --int8").stdout.splitlines()
    assert "3 ranks" in lines[0] and "sent as int8" in lines[0]
    assert [line.split()[:2] for line in lines[2:]] == [["tokens", "routing"], ["5", "skewed"]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--experts 4", "only 4 experts"), ("--routing even", "uniform|skewed")],
)
def test_misuse(flags, message):
    done = sley(f"bench moe {flags}")
    assert done.returncode == 2 and message in done.stderr

"""The runs that take seconds: every named shape, and the demo."""

import json
import re

from command import succeed

SHAPES = {
    "small": ([256, 1024], 128, 256),
    "dense-decode": ([1], 7168, 4096),
    "moe-decode": ([1, 2, 0, 1, 3, 1, 4, 1] * 4, 384, 2048),
    "moe-batch": ([16, 8, 24, 12, 20, 10, 30, 8] * 4, 384, 2048),
    "moe-prefill": ([96, 160, 128, 64, 192, 128, 112, 144], 704, 2048),
    "dense-prefill": ([1024], 3072, 1408),
}


def test_every_shape_by_default():
    results = json.loads(succeed("bench gmm -n 2 --time 0 --json").stdout)
    assert {r["shape"]: (r["rows"], r["K"], r["N"]) for r in results} == SHAPES
    for r in results:
        each = len(r["rows"]) * r["K"] * r["N"] * r["bits"] / 8
        assert r["copies"] * each >= 256 << 20


def test_one_shape_as_a_table():
    heading, row = succeed("bench gmm --shape small --time 0").stdout.splitlines()[-2:]
    cells = dict(zip(heading.split(), row.split()))
    assert (cells["shape"], cells["rows"]) == ("small", "1280")
    assert float(cells["fused_ms"]) > 0


def test_demo():
    text = succeed("demo").stdout
    rows = [int(count) for count in re.search(r"^rows (.*)", text, re.M)[1].split()]
    assert sum(rows) == 512
    assert max(rows) > 2 * min(rows)
    assert "GFLOP/s" in text
    assert 0 < float(re.search(r"error against fp64 (\S+),", text)[1]) < 0.04

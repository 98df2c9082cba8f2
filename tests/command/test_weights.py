"""--weights, --block and --values."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from command import WRONG_RESULT, gmm, refusal, sley, succeed, values
from safetensors.numpy import load_file, save_file

BF16 = ml_dtypes.bfloat16
X_AND_W = "--x f:x --weight f:w"
# So many groups that few copies are made.
BENCH = f"bench gmm --time 0 --json --rows 1,3{',0' * 1022}"


def test_lossless_gives_the_bits_of_plain():
    save_file({"x": values(5, 300, dtype=BF16), "w": values(2, 300, 70, dtype=BF16)}, "f")
    plain, small = (gmm(f"{X_AND_W} --rows 1,4 --weights {w}") for w in ("plain", "lossless"))
    assert plain.tobytes() == small.tobytes()
    assert (
        "bf16" in sley(f"gmm -n 2 {X_AND_W} --rows 1,4 --weights lossless --dtype fp32 -o z").stderr
    )


@pytest.mark.parametrize(
    ("flags", "least", "most"),
    [("int8", 0.3, 1), ("int4 --block 32", 6, 9), ("int4 --block channel", 9, 13)],
)
def test_the_check_gives_the_cost_of_rounding(flags, least, most):
    x, w, b = values(6, 500), values(500, 70), values(70)
    save_file({"x": x, "w": w, "b": b}, "f")
    report = succeed(f"gmm -n 3 {X_AND_W} --bias f:b --check --weights {flags} -o y").stdout
    exact = x.astype(float) @ w + b
    percent = 100 * np.linalg.norm(load_file("y")["y"] - exact) / np.linalg.norm(exact)
    assert least < percent < most
    assert float(re.search(r"error is (\S+)% of y", report)[1]) == pytest.approx(percent, 0.01)
    assert f"packed {flags[:4]}, " in report


def test_integers_at_the_edges():
    x, w = values(3, 2), values(2, 5)
    x[0, 0], x[1, 1] = np.inf, np.nan
    save_file({"x": x, "w": w, "empty": values(2, 0), "nan": w * np.nan}, "f")
    y = gmm(f"{X_AND_W} --weights int4", ranks=3)
    assert np.isfinite(y).all(1).tolist() == [False, False, True]
    assert gmm("--x f:x --weight f:empty --weights int8").shape == (3, 0)
    assert "NaN" in sley("gmm -n 2 --x f:x --weight f:nan --weights int8 -o z").stderr


def test_the_check_of_integers_fails_on_a_wrong_result():
    save_file({"x": values(3, 40), "w": values(40, 70)}, "f")
    assert "check failed: y[2, 69]" in refusal(
        f"{X_AND_W} --weights int8 --check", env=WRONG_RESULT
    )


@pytest.mark.parametrize("weights", ["lossless", "int8", "int4"])
def test_bench_times_plain_weights_too(weights):
    (result,) = json.loads(succeed(f"{BENCH} -K 40 -N 9 --weights {weights}").stdout)
    assert result["weights"] == weights and result["format"] in (weights, "plain")
    assert min(result["plain_ms"], result["speed_up"], result["bits"]) > 0


def test_bench_takes_a_checkpoints_values():
    """The vector would be refused if it were used, and so would NaN."""
    good = {"a": values(70, 9), "b": values(2, 3, 50, dtype=BF16), "v": values(5) * np.nan}
    save_file(good, "good")
    save_file(good | {"c": np.full((1, 1), np.nan, np.float32)}, "bad")
    line = f"{BENCH} -K 20 -N 4 --weights int8 --values"
    succeed(f"{line} good")
    assert "NaN" in sley(f"{line} bad").stderr
    assert "names no matrix" in sley(f"{line} good:v").stderr

"""Running the command under test, and judging what it wrote."""

import os
import shlex
import subprocess
import time

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file

SLEY = os.environ["COMMAND_UNDER_TEST"]
PATIENCE = 300  # seconds; only a hang should reach it
DTYPES = {"bf16": ml_dtypes.bfloat16, "fp16": np.float16, "fp32": np.float32}

# Makes the last element of every fp32 result wrong.
WRONG_RESULT = {
    "LD_PRELOAD": os.environ["WRONG_RESULT_LIBRARY"],
    "ASAN_OPTIONS": "verify_asan_link_order=0",
}


def sley(line, *more, env=None, **options):
    return subprocess.run(
        [SLEY, *shlex.split(line), *more],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PATIENCE,
        env={**os.environ, **(env or {})},
        **options,
    )


def succeed(line, *more, **options):
    result = sley(line, *more, **options)
    assert result.returncode == 0, result.stderr
    return result


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def gmm(flags, *more, ranks=2):
    """The y that `sley gmm` writes, which must also pass the command's own check."""
    succeed(f"gmm -n {ranks} --check -o y.safetensors {flags}", *more)
    tensors = load_file("y.safetensors")
    assert list(tensors) == ["y"]
    return tensors["y"]


def refusal(flags, out="y.safetensors", **options):
    """The one line with which `sley gmm` fails, having made and removed no file."""
    before = sorted(os.listdir())
    result = sley(f"gmm -n 2 {flags} -o {out}", **options)
    assert result.returncode == 1, result.stderr
    assert sorted(os.listdir()) == before
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def values(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def assert_layer(y, x, weights, rows=None, biases=None):
    """y is the layer in fp64, on operands in y's type, but for an fp32 sum and one rounding."""
    assert y.shape == (*x.shape[:-1], weights[0].shape[1])
    m = int(np.prod(x.shape[:-1]))
    cuts = np.cumsum(rows or [m])[:-1]
    xs = np.split(x.astype(y.dtype).astype(np.float64).reshape(m, x.shape[-1]), cuts)
    ys = np.split(y.astype(np.float64).reshape(m, y.shape[-1]), cuts)
    assert len(xs) == len(weights)
    for g, (part, found) in enumerate(zip(xs, ys)):
        weight = weights[g].astype(y.dtype).astype(np.float64)
        bias = 0 if biases is None else biases[g].astype(np.float64)
        expected = part @ weight + bias
        drift = 4 * np.sqrt(len(weight) + 1) * 2.0**-24 * (abs(part) @ abs(weight) + abs(bias))
        limits = ml_dtypes.finfo(y.dtype)
        rounding = float(limits.eps) / 2 * abs(expected) + float(limits.smallest_subnormal)
        assert np.all(abs(found - expected) <= drift + rounding), f"group {g}"

"""What sley gmm computes, and the questions that it asks."""

import os

import numpy as np
import pytest
from command import DTYPES, WRONG_RESULT, assert_layer, gmm, refusal, sley, succeed, values
from safetensors.numpy import load_file, save_file

X_AND_W = "--x f:x --weight f:w*"


@pytest.mark.parametrize("seed", range(18))
def test_random_layers_match_numpy(seed):
    rng = np.random.default_rng(seed)
    dtype = list(DTYPES.values())[seed % 3]
    rows = rng.choice([0, 1, 2, 7, 33], rng.integers(1, 13)).tolist()
    k, n = rng.choice([1, 2, 17, 52, 130, 259], 2, replace=False)
    x = values(sum(rows), k, dtype=dtype)
    weights = values(len(rows), k, n, dtype=dtype)
    biases = values(len(rows), n, dtype=[dtype, np.float32][rng.integers(2)])
    stored = np.ascontiguousarray(weights.transpose(0, 2, 1)) if seed % 2 else weights
    tensors = {"x": x, "w": stored, "b": biases}
    if rng.integers(2):
        tensors = {f"{name}.{g}": tensors[name][g] for name in "wb" for g in range(len(rows))}
    save_file({**tensors, "x": x}, "f")
    flags = f"{X_AND_W} --bias f:b* --rows {','.join(map(str, rows))}"
    y = gmm(flags, ranks=rng.choice([1, 2, 3, 5]))
    assert y.dtype == dtype
    assert_layer(y, x, weights, rows, biases)


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [
        ((4, 3), (3, 5)),  # K below the number of ranks
        ((3,), (3, 5)),
        ((2, 1, 3, 2, 2, 9), (9, 5)),
        ((0, 3), (3, 5)),
        ((4, 0), (0, 5)),
        ((4, 3), (3, 0)),
    ],
)
def test_edges_of_shape(x_shape, w_shape):
    x, w, b = values(*x_shape), values(*w_shape), values(w_shape[1])
    save_file({"x": x, "w": w, "b": b}, "f")
    assert_layer(gmm(f"{X_AND_W} --bias f:b", ranks=4), x, [w], biases=[b])


def test_groups_come_in_natural_order():
    names = ["a.2.w", "a.09.w", "a.010.w", "a.10.x", "a.100.w", "b.1.w"]
    weights = {name: np.full((1, 2), g, np.float32) for g, name in enumerate(names)}
    save_file({"x": np.ones((6, 1), np.float32), **weights}, "f")
    y = gmm("--x f:x --weight f:[ab].* --rows", "[1, 1, 1, 1, 1, 1]")
    assert y[:, 0].tolist() == list(range(6))


def test_the_most_groups():
    x, w = values(1024, 3), values(1025, 3, 2)
    save_file({"x": x, "w": w[:1024], "more": w}, "f")
    assert_layer(gmm(f"{X_AND_W} --rows {'1,' * 1024}"), x, w[:1024], [1] * 1024)
    assert "1025 groups" in refusal("--x f:x --weight f:more")


def test_a_square_weight_asks_for_its_layout():
    x, w = values(3, 8), values(8, 8)
    save_file({"x": x, "w": w}, "f")
    assert "is square, so give --layout" in refusal(X_AND_W)
    assert_layer(gmm(f"{X_AND_W} --layout kn"), x, [w])
    assert_layer(gmm(f"{X_AND_W} --layout nk"), x, [w.T])


@pytest.mark.parametrize("name", DTYPES)
def test_dtype_converts_the_operands(name):
    x, weights = values(5, 600), [values(600, 9, dtype=t) for t in (np.float16, np.float32)]
    save_file({"x": x, "w0": weights[0], "w1": weights[1]}, "f")
    assert "choose with --dtype" in refusal(f"{X_AND_W} --rows 2,3")
    y = gmm(f"{X_AND_W} --rows 2,3 --dtype {name}")
    assert y.dtype == DTYPES[name]
    assert_layer(y, x, weights, [2, 3])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--x f:x --weight f:stack", "give --rows: 3 counts"),
        ("--x f:x --weight f:stack --rows 3,3", "--rows has 2 counts, but the weights make 3"),
        ("--x f:x --weight f:stack --rows 1,2,2", 'adds up to 5, but x "x" [6, 4] has 6 rows'),
        ("--x f:x --weight f:stack --rows 1,2,3 --bias f:b", "--bias gives 1 vector"),
        ("--x f:x --weight f:w --bias f:x", "does not fit the weights' N = 5"),
        ("--x f:x --weight f:w --layout nk", "fits only --layout kn"),
        ("--x f:x --weight f:w2", "fits neither side"),
        ("--x f:x --weight f:w*", "differ in shape"),
        ("--x f:x --weight f:b", "neither a matrix nor"),
        ("--x f:w* --weight f:w", "--x must be one tensor"),
        ("--x f:scalar --weight f:w", "is a scalar"),
        ("--x f --weight f:w", "holds 6 tensors; choose with FILE:NAME"),
    ],
)
def test_operands_that_do_not_fit(flags, message):
    shapes = {"x": (6, 4), "w": (4, 5), "w2": (3, 5), "stack": (3, 4, 5), "b": (5,), "scalar": ()}
    save_file({name: values(*shape) for name, shape in shapes.items()}, "f")
    assert message in refusal(flags)


def test_infinity_and_nan_propagate_with_a_warning():
    x = np.array([[1, 2], [np.nan, 1], [-np.inf, 1], [60000, 60000]], np.float16)
    save_file({"x": x, "w": np.ones((2, 1), np.float16)}, "f")
    result = succeed(f"gmm -n 2 {X_AND_W} --check -o y")
    np.testing.assert_array_equal(load_file("y")["y"][:, 0], [3, np.nan, -np.inf, np.inf])
    assert "3 infinite or NaN values" in result.stderr


def test_the_check_accepts_errors_that_all_lean_one_way():
    x, w = np.ones((1, 20000), np.float32), np.full((20000, 2), 0.1, np.float32)
    save_file({"x": x, "w": w}, "f")
    np.testing.assert_allclose(gmm(X_AND_W), [[2000, 2000]], rtol=1e-3)


def test_the_check_fails_on_a_wrong_result_and_writes_nothing():
    save_file({"x": values(3, 40), "w": values(40, 70)}, "f")
    assert "check failed: y[2, 69]" in refusal(f"{X_AND_W} --check", env=WRONG_RESULT)


def test_the_report_gives_operands_time_and_speed():
    save_file({"x": values(64, 256), "w": values(256, 128)}, "f")
    report = succeed(f"gmm -n 2 {X_AND_W} -o {os.devnull}").stdout
    assert "weight F32 [256, 128] w\n" in report
    words = next(line for line in report.splitlines() if line.startswith("time")).split()
    assert (words[2], words[4]) == ("ms,", "GFLOP/s")
    assert float(words[3]) == pytest.approx(2e-6 * 64 * 256 * 128 / float(words[1]), 0.1, 0.1)


def test_a_bad_setting_gets_one_message():
    save_file({"x": values(3, 4), "w": values(4, 5)}, "f")
    result = sley(f"gmm -n 4 {X_AND_W} -o y", env={"SLEY_THREADS": "many"})
    assert result.returncode == 1
    assert result.stderr.count("SLEY_THREADS") == 1

"""The command line, sley info, sley bench and sley demo."""

import json
import re

import pytest
from command import WRONG_RESULT, sley, succeed


@pytest.mark.parametrize("command", ["", "run", "gmm", "info", "demo", "bench", "bench gmm"])
def test_help(command):
    text = succeed(f"{command} --help").stdout
    assert text.startswith(f"Usage: sley {command}")
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Usage"),
        ("gemm", "run, gmm"),
        ("run true", "-n N is required"),
        ("run -n 2", "no PROGRAM"),
        ("run -n 0 true", "from 1 to 1024"),
        ("run -n 2x true", 'not "2x"'),
        ("run -n", "needs a value"),
        ("run -n 2 --keep true", "no flag --keep"),
        ("run -n 2 --keep-going=no true", "takes no value"),
        ("gmm -n 2 --x a --weight b", "-o OUT is required"),
        ("gmm -n 2 --x a --weight b --weight c -o y", "given twice"),
        ("gmm -n 2 --x a --weight b c -o y", '"c" belongs to no flag'),
        ("gmm -n 2 --x a --weight b --dtype int8 -o y", "bf16|fp16|fp32"),
        ("gmm -n 2 --x a --weight b --rows 1,-2 -o y", 'count 2 is "-2"'),
        ("gmm -n 2 --x a --weight b --rows 1,,2 -o y", 'count 2 is ""'),
        ("gmm -n 2 --x a --weight b --rows 1.5 -o y", 'count 1 is "1.5"'),
        ("bench gmm --shape huge", "dense-prefill"),
        ("bench gmm -K 8", "together"),
        ("bench gmm --block 32", "only for --weights int8 or int4"),
        ("bench fused --weights int4 --block 48", 'multiple of 32, or "channel", not "48"'),
        ("gmm -n 2 --x a --weight b --weights kn -o y", "packed|plain|lossless|int8|int4"),
        pytest.param(f"bench gmm -K1 -N1 --rows {'1,' * 1025}", "more than 1024", id="groups"),
    ],
)
def test_a_mistake_is_named(line, message):
    result = sley(line)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_info_shows_what_is_in_force():
    text = succeed("info", env={"SLEY_KERNEL": "portable", "SLEY_TIMEOUT": "7"}).stdout
    assert re.findall(r"(\w+) +chosen", text) == ["portable"]
    assert "SLEY_TIMEOUT=7 (default: " in text
    assert re.search(r"CPU .*\nTopology .*core.*\n.*\nUsable CPUs +[1-9]", text)
    result = sley("info", env={"SLEY_KERNEL": "fast"})
    assert result.returncode == 1
    assert "SLEY_THREADS" in result.stdout
    assert 'SLEY_KERNEL="fast"' in result.stderr


@pytest.mark.parametrize(
    ("ranks", "shares"),
    [
        (2, ["0-7", "8-15"]),
        (3, ["0-5", "6-11", "12-15"]),
        (8, [f"{cpu}-{cpu + 1}" for cpu in range(0, 16, 2)]),
        (16, [str(cpu) for cpu in range(16)]),
        (17, ["0-15"] * 17),
    ],
)
def test_shares_of_a_larger_machine(ranks, shares):
    text = succeed(f"info -n {ranks}", env={"HWLOC_SYNTHETIC": "pack:2 core:4 pu:2"}).stdout
    assert re.findall(r"on CPUs (\S+)", text) == shares


@pytest.mark.parametrize(("weights", "dtype"), [("packed", "bf16"), ("kn", "fp16"), ("nk", "fp32")])
def test_bench_prints_only_json(weights, dtype):
    flags = f"--rows {'1,0,5,2,' * 16} -K17 -N 33 --weights {weights} --dtype {dtype} --time 0"
    (result,) = json.loads(succeed(f"bench gmm -n 3 {flags} --json").stdout)
    assert (result["rows"], result["K"], result["N"]) == ([1, 0, 5, 2] * 16, 17, 33)
    assert (result["weights"], result["dtype"], result["ranks"]) == (weights, dtype, 3)
    assert min(result["fused_ms"], result["unfused_ms"], result["matmul_ms"]) > 0


def test_bench_checks_its_results():
    result = sley(f"bench gmm --rows {'2,' * 64} -K 9 -N 70 --dtype fp32 --json", env=WRONG_RESULT)
    assert (result.returncode, result.stdout) == (1, "")
    assert "check failed" in result.stderr


def test_bench_fused_times_every_operator():
    flags = "--rows 0,70 -K 2 -N 64 --dtype fp32 --time 0"
    ops = [
        "swiglu",
        "matmul-allreduce",
        "reduce-scatter",
        "allgather",
        "matmul-norm",
        "allreduce-norm",
    ]
    results = json.loads(succeed(f"bench fused -n 3 {flags} --json").stdout)
    assert [(r["op"], r["rows"]) for r in results] == [(op, m) for op in ops for m in (0, 70)]
    assert all(min(r["fused_ms"], r["steps_ms"], r["main_ms"]) > 0 for r in results)


def test_bench_names_memory_that_it_cannot_get():
    result = sley("bench gmm --rows 2000000000 -K 2000000000 -N 2000000000")
    assert result.returncode == 1
    assert "bytes" in result.stderr

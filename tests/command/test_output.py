"""The output of sley gmm is replaced whole, or not at all."""

import os
import resource
import subprocess
from pathlib import Path

import pytest
from command import PATIENCE, SLEY, WRONG_RESULT, assert_layer, refusal, succeed, values
from safetensors.numpy import load, load_file, save_file

X, W = values(60, 10), values(10, 70)
FLAGS = "--x f:x --weight f:w"


@pytest.fixture(autouse=True)
def input_file(in_scratch_folder):
    save_file({"x": X, "w": W}, "f")


def test_an_old_file_is_replaced_through_its_link_and_keeps_its_mode():
    os.mkdir("results")
    Path("results/old").write_text("old")
    os.chmod("results/old", 0o640)
    os.symlink("results/old", "y")
    with open("y") as reader:
        succeed(f"gmm -n 2 {FLAGS} -o y")
        assert reader.read() == "old"
    assert os.path.islink("y")
    assert os.listdir("results") == ["old"]
    assert os.stat("y").st_mode & 0o777 == 0o640
    assert_layer(load_file("y")["y"], X, [W])


def test_a_pipe_gets_the_tensor_alone():
    command = [SLEY, "gmm", "-n2", *FLAGS.split(), "-o", "/dev/stdout"]
    result = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=True)
    assert_layer(load(result.stdout)["y"], X, [W])
    assert b"GFLOP/s" in result.stderr


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("missing/y", "No such file"),
        ("f/y", "Not a directory"),
        (".", "Is a directory"),
        ("/proc/y", "cannot write /proc/y"),
        ("./f", "also an input"),
        ("y.npy", "is a safetensors file"),
    ],
)
def test_an_impossible_output_is_reported_before_the_work(out, cause):
    # Had the work been done, its check would have failed first.
    assert cause in refusal(f"{FLAGS} --check", out, env=WRONG_RESULT)


def test_a_failure_keeps_the_old_file():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    Path("y").write_text("old")
    assert "File too large" in refusal(FLAGS, "y", preexec_fn=limit_files)
    assert "check failed" in refusal(f"{FLAGS} --check", "y", env=WRONG_RESULT)
    assert Path("y").read_text() == "old"

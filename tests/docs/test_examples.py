"""Each example is built and run by the commands in its opening comment, and checks its results."""

import re
import shutil

import pytest
from manual import EXAMPLES, ROOT, commands_of

NO_GPU = 77
WITH_CUDA = [path for path in EXAMPLES if path.suffix == ".cu"]
WITH_PYTORCH = [path for path in EXAMPLES if re.search(r"^import torch", path.read_text(), re.M)]


def each_of(examples):
    return pytest.mark.parametrize(
        "example", examples, ids=lambda path: str(path.relative_to(ROOT / "examples"))
    )


def run(shell, example, **options):
    commands = commands_of(example)
    assert commands, "it has no line that starts with '$ ' and says how to run it"
    return shell(commands, example.parent.relative_to(ROOT), **options)


@each_of([path for path in EXAMPLES if path not in WITH_CUDA + WITH_PYTORCH])
def test_example(shell, example):
    assert run(shell, example).stdout


@each_of(WITH_PYTORCH)
def test_with_pytorch(shell, example):
    assert run(shell, example).stdout


@each_of(WITH_CUDA)
def test_with_cuda(shell, example):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on the path")
    if run(shell, example, allow=(0, NO_GPU)).returncode == NO_GPU:
        pytest.skip("it was built, but there is no GPU to run it")

"""PyTorch is slow to start, so a few jobs each run many checks: those of the ranks_*.py files."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
GENERATE = HERE.parents[2] / "examples/python/generate.py"
PYTEST = ["-m", "pytest", "-q", "-x", "--tb=short", "-p", "no:cacheprovider"]


def sley_run(ranks):
    return [sys.executable, "-m", "sley", "run", "-n", str(ranks), sys.executable]


def torchrun(ranks):
    where = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", *where, f"--nproc-per-node={ranks}"]


def output_of(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_operators_layers_and_models_on_three_ranks():
    output_of([*sley_run(3), *PYTEST, *sorted(HERE.glob("ranks_*.py"))])


@pytest.mark.parametrize(
    ("launcher", "model"),
    [(sley_run, "HuggingFaceTB/SmolLM2-135M"), (torchrun, "openai-community/gpt2")],
)
def test_a_real_model_generates_the_tokens_of_one_process(launcher, model):
    options = ["--model", model, "--dtype", "float32", "--tokens", "24", "--check"]
    assert output_of([*launcher(2), GENERATE, *options]).count("gives the same tokens") == 2

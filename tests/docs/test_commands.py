"""The manual's shell blocks, run as they are written, on small stand-ins for the reader's files."""

import numpy as np
import pytest
from manual import BLOCKS
from safetensors.numpy import save_file

K, N, LAYERS = 3072, 8, 12


def make_checkpoint(shell, folder):
    """It has GPT-2's names and K."""
    random = np.random.default_rng(0)
    tensors = {
        f"h.{layer}.mlp.c_proj.{name}": random.standard_normal(shape, np.float32)
        for layer in range(LAYERS)
        for name, shape in (("weight", (K, N)), ("bias", N))
    }
    save_file(tensors, folder / "model.safetensors")
    (folder / "gpt2").symlink_to(".")
    np.save(folder / "x.npy", random.standard_normal((2, K)))


def make_flight_records(shell, folder):
    shell("sley run -n 3 --keep-going python examples/python/survive.py")
    for name in ("node0", "node1"):
        (folder / name).symlink_to("records")


def require_namespaces(shell, folder):
    if shell("scripts/hosts --delay 1 printenv TEST_HOSTS", allow=(0, 1)).returncode:
        pytest.skip("network namespaces cannot be made here")


# What a block needs, by the text that shows it.
NEEDS = {
    ".safetensors": make_checkpoint,
    "sley explain": make_flight_records,
    "scripts/hosts": require_namespaces,
}


@pytest.mark.parametrize(
    "block", [block for block in BLOCKS if block.language == "sh" and not block.not_run], ids=str
)
def test_block(shell, tmp_path, block):
    for text, prepare in NEEDS.items():
        if text in block.text:
            prepare(shell, tmp_path)
    shell(block.text)

"""The twelve mlp.c_proj layers of a real checkpoint, as the groups of one layer."""

import os

import pytest
from command import DTYPES, assert_layer, gmm, values
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.numpy import save_file

ROWS = [3, 0, 5, 1, 17, 2, 8, 1, 4, 33, 6, 7]


@pytest.fixture(scope="module")
def checkpoint():
    try:
        return hf_hub_download("openai-community/gpt2", "model.safetensors")
    except Exception as error:  # Its kind depends on the client's version and on what is missing.
        pytest.skip(f"cannot get openai-community/gpt2 from the hub: {error}")


@pytest.mark.parametrize(
    ("ranks", "dtype"), [(2, None), (3, None), (4, None), (8, None), (3, "bf16"), (4, "fp16")]
)
def test_c_proj_matches_numpy(checkpoint, ranks, dtype):
    with safe_open(checkpoint, "numpy") as file:
        weights = [file.get_tensor(f"h.{layer}.mlp.c_proj.weight") for layer in range(12)]
        biases = [file.get_tensor(f"h.{layer}.mlp.c_proj.bias") for layer in range(12)]
    x = values(sum(ROWS), 3072)
    save_file({"x": x}, "x.safetensors")
    y = gmm(
        f"--x x.safetensors --rows {','.join(map(str, ROWS))}",
        f"--weight={checkpoint}:h.*.mlp.c_proj.weight",
        f"--bias={os.path.dirname(checkpoint)}:h.*.mlp.c_proj.bias",
        *(["--dtype", dtype] if dtype else []),
        ranks=ranks,
    )
    assert y.dtype == DTYPES[dtype or "fp32"]
    assert_layer(y, x, weights, ROWS, biases)

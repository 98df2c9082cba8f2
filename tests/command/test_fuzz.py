"""The readers of file formats, on damaged forms of files from real writers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command import PATIENCE, SLEY, values
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2]
FUZZ_SECONDS = 20


@pytest.fixture
def seeds():
    os.mkdir("seeds")
    np.save("seeds/plain.npy", values(2, 3))
    np.save("seeds/empty.npy", values(0, 3, dtype=ml_dtypes.bfloat16))
    with open("seeds/fortran.npy", "wb") as file:
        np.lib.format.write_array(file, values(2, 1, 3).astype(">f8", order="F"), (2, 0))
    tensors = {
        "layers.2.weight": values(2, 3),
        "layers.10.weight": values(1, 2, 2, dtype=ml_dtypes.bfloat16),
        "empty": values(0, 2),
        "ids": np.arange(2),
    }
    save_file(tensors, "seeds/model.safetensors", {"format": "pt"})
    index = {"weight_map": dict.fromkeys(tensors, "model.safetensors")}
    Path("seeds/index.json").write_text(json.dumps(index))
    return sorted(Path("seeds").iterdir())


def test_mutations(seeds):
    inputs = subprocess.check_output([os.environ["MUTATE_FORMATS"], *seeds], timeout=PATIENCE)
    assert int(inputs) > 10000


def test_libfuzzer(seeds):
    clang = [
        "clang",
        "-g",
        "-O1",
        "-fsanitize=fuzzer,address,undefined",
        "-fno-sanitize-recover=all",
    ]
    Path("probe.c").write_text("int LLVMFuzzerTestOneInput(void) { return 0; }")
    if not shutil.which("clang") or subprocess.run([*clang, "probe.c"]).returncode != 0:
        pytest.skip("needs clang with libFuzzer")
    tool, libraries = ROOT / "tools/sley", Path(SLEY).parents[1] / "lib"
    sources = [tool / name for name in os.environ["FORMAT_SOURCES"].split(":")]
    flags = ["-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{tool}", f"-L{libraries}"]
    flags += [f"-Wl,-rpath,{libraries}", "-lsley", "-ljansson", "-o", "fuzzer"]
    subprocess.run([*clang, ROOT / "tests/command/fuzz_formats.c", *sources, *flags], check=True)
    subprocess.run(
        ["./fuzzer", f"-max_total_time={FUZZ_SECONDS}", "-timeout=20", "seeds"], check=True
    )

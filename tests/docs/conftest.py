"""A reader's shell: Sley is installed, and the current folder has a copy of the examples."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual import ROOT

# What a build may leave out: the file that it installs, and the text that shows a need for it.
OPTIONAL = {
    "lib/libsley_cann.so": "sley-cann",
    "lib/libsley_nccl.so": "sley-nccl",
    "lib/sley/libsley_cuda.so": "nvcc ",
    "lib/sley/libsley_net_ucx.so": "--nodes",
}

# Warnings are errors, and conda-forge's PyTorch has the module of torchrun but not its script.
PRELUDE = """
cc() { command cc -Wall -Wextra -Werror "$@"; }
c++() { command c++ -Wall -Wextra -Werror "$@"; }
torchrun() { python -m torch.distributed.run "$@"; }
"""


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """With no BUILD_DIR, this Python has the wheel installed."""
    if "BUILD_DIR" not in os.environ:
        return Path(sys.prefix)
    folder = tmp_path_factory.mktemp("prefix")
    install = ["cmake", "--install", os.environ["BUILD_DIR"], "--prefix", folder]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    return folder


@pytest.fixture
def shell(prefix, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    environment = {name: text for name, text in os.environ.items() if not name.startswith("SLEY_")}
    environment |= {
        "PATH": f"{prefix}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "CMAKE_PREFIX_PATH": str(prefix),
        "SLEY_FLIGHT_DIR": str(tmp_path / "records"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),  # where `sley tune` writes
        "HF_HOME": os.environ.get("HF_HOME", f"{cache}/huggingface"),
        "OPENBLAS_NUM_THREADS": "1",
        # torchrun meets on a free port.
        "PET_RDZV_BACKEND": "c10d",
        "PET_RDZV_ENDPOINT": "127.0.0.1:0",
        "PET_LOCAL_ADDR": "127.0.0.1",
    }
    if "BUILD_DIR" in os.environ:
        environment["PYTHONPATH"] = f"{os.environ['BUILD_DIR']}/python"

    def run(script, folder=".", allow=(0,)):
        """A failure anywhere ends the script, even before an `&&`."""
        for file, need in OPTIONAL.items():
            if need in script and "BUILD_DIR" in os.environ and not (prefix / file).exists():
                pytest.skip(f"this build has no {file}")
        lines = script.replace("\\\n", "").replace(" && ", "\n")
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", PRELUDE + lines],
            cwd=tmp_path / folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode in allow, f"{script}\n{done.stdout}{done.stderr}"
        return done

    return run

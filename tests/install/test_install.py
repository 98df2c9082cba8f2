"""Programs outside the checkout build and run against the installed package."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TWO_RANKS = ["rank 0: 2 4 60", "rank 1: 2 4 60"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has since been moved."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", os.environ["BUILD_DIR"], "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def on_two_ranks(prefix, program):
    return sorted(run(prefix / "bin/sley", "run", "-n", "2", program).splitlines())


def test_pkg_config(prefix, tmp_path):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "sley", env=environment))
    program = tmp_path / "gmm"
    run("cc", shutil.copy(ROOT / "examples/gmm.c", tmp_path), "-o", program, *flags)
    assert on_two_ranks(prefix, program) == TWO_RANKS
    assert run(program) == "rank 0: 1 2 30\n"


def test_cmake(prefix, tmp_path):
    shutil.copy(ROOT / "examples/gmm.c", tmp_path)
    shutil.copy(ROOT / "examples/CMakeLists.txt", tmp_path)
    run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert on_two_ranks(prefix, tmp_path / "build/gmm") == TWO_RANKS


@pytest.mark.parametrize("compiler", [["cc", "-xc", "-std=c11"], ["c++", "-xc++", "-std=c++11"]])
def test_each_header_stands_alone(prefix, compiler):
    headers = sorted(prefix.glob("include/sley/*.h"))
    assert headers
    run(
        *compiler, "-fsyntax-only", "-Wall", "-pedantic", "-Werror", f"-I{prefix}/include", *headers
    )


def test_the_manual_lists_every_setting(prefix):
    settings = set(re.findall(r"^\s*(SLEY_\w+)", run(prefix / "bin/sley", "info"), re.MULTILINE))
    assert "SLEY_KERNEL" in settings
    assert settings <= set(re.findall(r"`(SLEY_\w+)`", (ROOT / "docs/api.md").read_text()))

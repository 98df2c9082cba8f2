"""Includes and calls follow the layers."""

import os
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from interface import ROOT, run
from layers import Layers


def test_includes():
    assert list(Layers(ROOT).bad_includes()) == []


def test_calls():
    defined, needed = defaultdict(set), defaultdict(set)
    objects = (Path(os.environ["BUILD_DIR"]) / "objects.txt").read_text().splitlines()
    for line in run("nm", "--portability", "-gA", *objects).splitlines():
        # CMake puts the object of src/FOLDER/FILE in src/FOLDER/CMakeFiles/TARGET.dir/FILE.o.
        pattern = r".*/(src/.*)CMakeFiles/\w+\.dir/(.*)\.o: (\S+) (\w)"
        folder, file, name, kind = re.match(pattern, line).groups()
        (needed if kind in "Uw" else defined)[os.path.normpath(folder + file)].add(name)
    assert "sley_fail" in defined["src/base/error.c"]
    assert list(Layers(ROOT).bad_calls(defined, needed)) == []


@pytest.fixture
def tree(tmp_path):
    """The real table, and no sources."""
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/architecture.md", tmp_path / "docs")
    return tmp_path


def add(tree, path, text=""):
    (tree / path).parent.mkdir(parents=True, exist_ok=True)
    (tree / path).write_text(text)


@pytest.mark.parametrize(
    ("path", "name", "header", "allowed"),
    [
        ("src/comm/a.c", "base/b.h", "src/base/b.h", True),
        ("src/comm/a.c", "comm/watch/b.h", "src/comm/watch/b.h", True),
        ("src/base/a.c", "comm/b.h", "src/comm/b.h", False),
        ("src/base/a.c", "../comm/b.h", "src/comm/b.h", False),
        ("src/fused/a.c", "fused/moe/b.h", "src/fused/moe/b.h", False),
        ("src/comm/a.c", "transport/ucx/b.h", "src/transport/ucx/b.h", False),
        ("src/comm/a.c", "support/b.h", "tests/support/b.h", False),
        ("src/cuda/a.cu", "device/gpu.h", "src/device/gpu.h", True),
        ("src/cuda/a.cu", "device/slab.h", "src/device/slab.h", False),
        ("include/sley/a.h", "base/b.h", "src/base/b.h", False),
        ("tools/sley/a.c", "sley/b.h", "include/sley/b.h", True),
        ("tools/sley/a.c", "base/b.h", "src/base/b.h", False),
        ("python/ext/a.c", "base/b.h", "src/base/b.h", False),
        ("frontends/nccl/a.c", "../cann/b.h", "frontends/cann/b.h", False),
        ("examples/a.c", "nccl.h", "frontends/nccl/include/nccl.h", True),
        ("examples/a.c", "../frontends/nccl/b.h", "frontends/nccl/b.h", False),
    ],
)
def test_the_check_of_includes(tree, path, name, header, allowed):
    add(tree, path, f'#include <stdio.h>\n#include "{name}"\n')
    add(tree, header)
    assert list(Layers(tree).bad_includes()) == ([] if allowed else [f"{path} includes {header}"])


def test_a_new_folder_needs_a_row(tree):
    add(tree, "src/new/a.c")
    assert list(Layers(tree).bad_includes()) == ["src/new/a.c is in no layer"]


def test_the_check_of_calls():
    defined = {"src/base/a.c": {"low"}, "src/comm/b.c": {"high"}}
    needed = {"src/base/a.c": {"high", "malloc"}, "src/comm/b.c": {"low"}}
    assert list(Layers(ROOT).bad_calls(defined, needed)) == [
        "src/base/a.c calls high of src/comm/b.c"
    ]

"""The libraries export just what their lists say, and nothing that was released has changed."""

import os
import re
import shutil
from pathlib import Path

import pytest
from interface import RELEASED, ROOT, broken, facts, functions, header_facts, run

BUILD = Path(os.environ["BUILD_DIR"])
# Each library that was built, and its version script.
LISTS = dict(
    map(Path, line.split("|")) for line in (BUILD / "exports.txt").read_text().splitlines()
)


def listed(script):
    text = re.sub(r"/\*.*?\*/", "", script.read_text(), flags=re.DOTALL)
    return set(re.findall(r"([\w*?]+);", text.replace("local: *;", "")))


@pytest.mark.parametrize("library", LISTS, ids=lambda library: library.name)
def test_exports_match_the_list(library):
    symbols = run("nm", "--dynamic", "--defined-only", library)
    assert set(re.findall(r" [^A] (\w+)", symbols)) == listed(LISTS[library])


def test_every_module_has_a_list():
    assert set(BUILD.glob("lib/sley/*.so")) <= LISTS.keys()


def test_the_lists_have_what_the_headers_declare():
    of_plugins = {"sley_tuner_choose", "sley_net_entry"}
    assert functions(ROOT / "include") - of_plugins == listed(ROOT / "src/libsley.map")
    cann, nccl = ROOT / "frontends/cann", ROOT / "frontends/nccl"
    assert functions(cann / "include") == listed(cann / "libsley_cann.map")
    # It also answers to the calls of NVIDIA's library that its own header leaves out.
    assert {"ncclAllReduce"} < functions(nccl / "include") < listed(nccl / "libsley_nccl.map")


def test_what_was_released_still_holds():
    assert broken(RELEASED.read_text().splitlines(), facts(BUILD)) == []


def test_the_check_tells_a_break_from_growth(tmp_path):
    include = shutil.copytree(ROOT / "include", tmp_path / "include")
    before = header_facts(include)

    def edit(header, old, new):
        path = include / "sley" / header
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    edit("stream.h", "} sley_stream_options;", "int64_t more; } sley_stream_options;")
    edit("buffer.h", "SLEY_ACCESS_READ = 1", "SLEY_ACCESS_READ = 1, SLEY_ACCESS_MORE = 2")
    edit("window.h", "int64_t memory;", "int64_t first, memory;")
    edit("transfer.h", "} sley_request;", "int64_t more; } sley_request;")
    edit("signal.h", "SLEY_LE = 5", "SLEY_LE = 6")
    edit("comm.h", "SLEY_NO_COLOR (-1)", "SLEY_NO_COLOR (-2)")
    edit("bind.h", "sley_bind(int rank, int ranks)", "sley_bind(int ranks, int rank)")
    assert broken(before, header_facts(include)) == [
        "#define SLEY_NO_COLOR (-1)",
        "sley_compare: SLEY_LE = 5",
        "sley_request has 16 bytes",
        "sley_status sley_bind(int rank, int ranks)",
        "sley_window_options, at 8: int64_t memory",
    ]

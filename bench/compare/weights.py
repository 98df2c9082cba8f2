"""The lossless, int8 and int4 formats against plain packed weights, on a checkpoint's values."""

import argparse
import json
import sys
from typing import Any

from compare import gmm
from compare.bench import Bench, run
from compare.report import Report, Row, Table, Target
from compare.rounds import Schedule

# `sley bench gmm` takes turns by itself, and needs only the seconds.
SCHEDULE = Schedule(rounds=1000, seconds=2)
MODEL = "HuggingFaceTB/SmolLM2-135M"
DOWNLOAD = "import huggingface_hub as hub; print(hub.hf_hub_download({!r}, 'model.safetensors'))"

# The least speed-up when decoding, and on the other shapes.
TARGETS = {"lossless": (1.2, 0.97), "int8": (1.7, None), "int4": (2.8, None)}


def add_options(parser: argparse.ArgumentParser) -> None:
    gmm.add_shapes_option(parser)
    parser.add_argument(
        "--formats", nargs="+", choices=TARGETS, default=list(TARGETS), help="default: all"
    )
    parser.add_argument("--block", help="for int8 and int4 (default: the library's)")
    parser.add_argument("--values", metavar="FILE[:GLOB]", help=f"default: those of {MODEL}")


def _checkpoint(bench: Bench) -> str:
    return run(bench.peers.python_with("transformers"), "-c", DOWNLOAD.format(MODEL)).strip()


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    values = options.values or _checkpoint(bench)
    cpus = ",".join(map(str, bench.cpus))
    command = ["taskset", "-c", cpus, str(bench.command()), "bench", "gmm"]
    command += ["--json", "--values", values, "--time", str(1000 * schedule.seconds)]
    speeds = Table("Speed over plain packed bf16, fused, on 2 ranks with a core each", [])
    details = Table("Milliseconds a call", [])
    facts = {"Values": options.values or MODEL, "Block": options.block or "the default"}
    for shape in options.shapes:
        row: Row = {"Shape": shape}
        for format in options.formats:
            print(f"Timing {shape} in {format}", file=sys.stderr)
            block = ["--block", options.block] if options.block and format != "lossless" else []
            found: dict[str, Any]
            (found,) = json.loads(run(*command, "--shape", shape, "--weights", format, *block))
            at_least = TARGETS[format][0 if shape.endswith("decode") else 1]
            row.setdefault("Plain, ms", found["plain_ms"])
            row[format] = Target(found["speed_up"], at_least=at_least)
            details.rows.append(
                {"Shape": shape, "Format": format, "Bits a weight": f"{found['bits']:.2f}"}
                | {"Fused": found["fused_ms"], "Plain": found["plain_ms"]}
                | {"Matmul alone": found["matmul_ms"], "Rounds": found["rounds"]}
            )
            facts["Sley's kernels"] = found["kernel"]
        speeds.rows.append(row)
    return Report([speeds], {}, facts, [details])

"""The grouped matmul through aclnn against the native call, on two thread ranks."""

import argparse
import sys

from compare import gmm
from compare.bench import Bench
from compare.gmm_problem import SHAPES, Inputs
from compare.report import Cell, Report, Table, Target
from compare.rounds import Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=200, seconds=5)
AT_MOST = 1.05

# The stream's wait, and its timeout in milliseconds.
WAITS = {"aclrtSynchronizeStream": 0, "…WithTimeout": 100_000}


def add_options(parser: argparse.ArgumentParser) -> None:
    gmm.add_options(parser)
    parser.add_argument(
        "--bind",
        action="store_true",
        help="give each rank's threads one core (default: the kernel places them)",
    )


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    job = bench.cann_job()
    placement = "bound" if options.bind else "free"
    rows: list[dict[str, Cell]] = []
    report = Report([Table("aclnn's time / the native call's", rows)], {}, {"Threads": placement})
    for shape in map(SHAPES.__getitem__, options.shapes):
        inputs = Inputs(shape, bench.scratch)
        for dtype in options.dtypes:
            print(f"Timing {shape.name} in {dtype}", file=sys.stderr)
            problem = shape.words(dtype, gmm.rotation_bytes(bench))
            native = job.require("native", "native", placement, *problem)
            tasks = [job.require(wait, "aclnn", timeout) for wait, timeout in WAITS.items()]
            samples = interleave([native, *tasks], schedule)
            row: dict[str, Cell] = {"Shape": shape.name, "Type": dtype}
            row["Native, ms"] = 1e3 * median(samples[native])
            for task in tasks:
                cost = ratio(samples[task], samples[native])
                row[task.name] = Target(cost, at_most=None if shape.name == "small" else AT_MOST)
            rows.append(row | {"Rounds": len(samples[native])})
            report.samples[f"{shape.name} {dtype}"] = {t.name: s for t, s in samples.items()}
            report.facts["Sley's kernels"] = native.note
            for task in [*tasks, native]:
                inputs.check(task, dtype, local=False)
                task.drop()
    return report

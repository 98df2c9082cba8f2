"""Whether time and memory grow in proportion when one size is ten times the usual."""

import argparse
import math
import sys
from dataclasses import dataclass

from compare import BenchError
from compare.bench import Bench
from compare.jobs import Task
from compare.report import Report, Row, Table, Target
from compare.rounds import Samples, Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=9, seconds=1)
FACTOR = 10
MOST_GROWTH = 12.5  # the usual size may still get some help from the caches
MIB = 1 << 20


@dataclass(frozen=True)
class Operator:
    usual: dict[str, int]  # the worker's four sizes, in its order
    fixed: tuple[str, ...] = ()  # those that it does not take, or that cannot grow


GROUPED = {"groups": 8, "rows": 32, "K": 512, "N": 1024}
WEIGHTS = {"groups": 8, "rows": 1, "K": 1024, "N": 2048}
DENSE = {"groups": 1, "rows": 192, "K": 1024, "N": 1024}
OPERATORS = {
    "gmm": Operator(GROUPED),
    "pack-kn": Operator(WEIGHTS, ("rows",)),
    "pack-nk": Operator(WEIGHTS, ("rows",)),
    "swiglu": Operator(GROUPED),
    "reduce-scatter": Operator(DENSE, ("groups",)),
    "allgather": Operator(DENSE, ("groups",)),
    "matmul-norm": Operator(DENSE, ("groups",)),
    "allreduce-norm": Operator({"groups": 1, "rows": 2048, "K": 1, "N": 4096}, ("groups", "K")),
    "moe": Operator({"experts": 256, "tokens": 1024, "top-k": 8, "hidden": 4096}),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--operators",
        nargs="+",
        choices=OPERATORS,
        default=list(OPERATORS),
        metavar="OPERATOR",
        help="any of %(choices)s (default: all)",
    )


def _memory(task: Task) -> tuple[float, float]:
    """Check the result. Returns the largest peak, and the most that Sley added to the operands."""
    errors, peaks, added = zip(*task.numbers("values", 0, 1, 2), strict=True)
    if not all(math.isclose(error, 1, rel_tol=2**-7) for error in errors):
        raise BenchError(f"{task.name} is wrong: its results are {errors} times the exact one")
    return max(peaks), max(added)


def _measure(
    bench: Bench, schedule: Schedule, name: str, size: str
) -> tuple[Row, dict[str, Samples]]:
    """Each size has processes of its own, since a peak never falls."""
    usual = OPERATORS[name].usual
    tasks = [
        bench.sley_job("scale_sley.c").require(f"{name} at {sizes}", name, *sizes.values())
        for sizes in (usual, usual | {size: FACTOR * usual[size]})
    ]
    small, large = interleave(tasks, schedule).values()
    (small_peak, small_added), (large_peak, large_added) = map(_memory, tasks)
    for task in tasks:
        task.job.close()
    row: Row = {
        "Operator": name,
        "Size": f"{size}, from {usual[size]}",
        "Usual ms": 1e3 * median(small),
        "Time ratio": Target(ratio(large, small), at_most=MOST_GROWTH),
        "Peak RSS ratio": Target(large_peak / small_peak, at_most=FACTOR),
        "Sley's MiB, usual": small_added / MIB,
        "Sley's MiB, tenfold": large_added / MIB,
    }
    return row, {"usual": small, "tenfold": large}


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    rows = []
    samples = {}
    for name in options.operators:
        print(f"Timing {name}", file=sys.stderr)
        for size in OPERATORS[name].usual:
            if size not in OPERATORS[name].fixed:
                row, samples[f"{name}, {size}"] = _measure(bench, schedule, name, size)
                rows.append(row)
    return Report([Table(f"One size times {FACTOR}, in bf16 at 2 ranks", rows)], samples)

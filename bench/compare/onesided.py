"""Get, put, atomic add and signals against MPI's one-sided calls, from rank 0 to rank 1."""

import argparse
import math
from collections.abc import Sequence

from compare import BenchError
from compare.bench import Bench
from compare.jobs import Job, Task
from compare.peers import MPIS
from compare.report import Cell, Report, Table, Target
from compare.rounds import Samples, Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=40, seconds=1, turn=0.004)
SIZES_KIB = [4, 16, 64, 256, 1024, 16384, 131072]
ROW_FLOATS = 64
TITLES = {
    "get": "Get",
    "put": "Put and flush",
    "strided-get": "Get of 256-byte rows",
    "strided-put": "Put of 256-byte rows, and flush",
    "add": "Atomic add of fp32, and flush",
    "signal": "Signal round trip",
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--operations",
        nargs="+",
        choices=TITLES,
        default=list(TITLES),
        help="the operations to time (default: all)",
    )
    parser.add_argument(
        "--sizes",
        type=int,
        nargs="+",
        choices=SIZES_KIB,
        default=SIZES_KIB,
        help="the sizes to time, in KiB (default: all)",
    )


def _words(operation: str, floats: int) -> list[object]:
    if operation == "signal":
        return [operation, 1, 0, floats]
    if operation.startswith("strided-"):
        rows = floats // ROW_FLOATS
        return [operation.removeprefix("strided-"), rows, ROW_FLOATS, 2 * ROW_FLOATS]
    return [operation, 1, floats, floats]


def _check(task: Task, floats: int) -> None:
    """Both sides hold the source's values. Many adds in fp32 round, so theirs are only near."""
    indices = [*range(0, floats, floats // 61 | 1), floats - 1]
    for values in task.numbers("values", *indices):
        for index, value in zip(indices, values, strict=True):
            if not math.isclose(value, index % 251 + 1, rel_tol=0.05 if "add" in task.name else 0):
                raise BenchError(f"{task.name} left {value} in element {index}")


def _time(jobs: Sequence[Job], schedule: Schedule, operation: str, size: int) -> dict[str, Samples]:
    floats = size // 4
    tasks = [job.require(f"{job.name} {operation}", *_words(operation, floats)) for job in jobs]
    samples = interleave(tasks, schedule)
    for task in tasks:
        if operation != "signal":
            _check(task, floats)
        task.drop()
    return {job.name: samples[task] for job, task in zip(jobs, tasks, strict=True)}


def _row(size: int, samples: dict[str, Samples]) -> dict[str, Cell]:
    ours, *peers = samples.values()
    best = min(ratio(peer, ours) for peer in peers)
    times: dict[str, Cell] = {f"{name}, µs": 1e6 * median(each) for name, each in samples.items()}
    return {"Bytes": size, **times, "Best MPI / Sley": Target(best, at_least=1)}


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    report = Report([], {})
    jobs = [bench.sley_job("onesided_sley.c", "onesided.c")]
    # UCC changes only collectives, so one form of each library is enough.
    mpis = {mpi.environment: mpi for mpi in reversed(MPIS)}
    jobs += [bench.mpi_job(mpi, "onesided_mpi.c", "onesided.c") for mpi in mpis.values()]
    for operation in options.operations:
        rows = []
        for size in [8] if operation == "signal" else [1024 * kib for kib in options.sizes]:
            samples = _time(jobs, schedule, operation, size)
            report.samples[f"{TITLES[operation]}, {size} bytes"] = samples
            rows.append(_row(size, samples))
        report.tables.append(Table(TITLES[operation], rows))
    return report

"""Get, put, atomic add and signals against MPI's one-sided calls, from rank 0 to rank 1."""

import argparse
import math
from collections.abc import Sequence

from compare import BenchError
from compare.bench import Bench
from compare.jobs import Job, Task
from compare.peers import MPIS
from compare.plot import bars
from compare.report import Report, Row, Table, Target, size_label
from compare.rounds import Samples, Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=40, seconds=1, turn=0.004)
SIZES_KIB = [4, 16, 64, 256, 1024, 16384, 131072]
ROW_FLOATS = 64
TITLES = {
    "get": "Get",
    "put": "Put and flush",
    "strided-get": "Get of 256-byte rows",
    "strided-put": "Put of 256-byte rows",
    "add": "Atomic add of fp32",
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


def _lead(samples: dict[str, Samples]) -> Target:
    ours, *peers = samples.values()
    return Target(min(ratio(peer, ours) for peer in peers), at_least=1)


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    transfers = Table("One-sided calls: the best MPI's time / Sley's", [])
    signals = Table("Signals", [])
    report = Report([transfers, signals], {})
    jobs = [bench.sley_job("onesided_sley.c", "onesided.c")]
    # UCC changes only collectives, so one form of each library is enough.
    mpis = {mpi.environment: mpi for mpi in reversed(MPIS)}
    jobs += [bench.mpi_job(mpi, "onesided_mpi.c", "onesided.c") for mpi in mpis.values()]
    for operation in options.operations:
        title = TITLES[operation]
        leads: Row = {"The best MPI's time / Sley's": title}
        times = Table(f"{title}, in µs", [])
        for size in [8] if operation == "signal" else [1024 * kib for kib in options.sizes]:
            samples = _time(jobs, schedule, operation, size)
            report.samples[f"{title}, {size} bytes"] = samples
            leads[size_label(size)] = _lead(samples)
            microseconds: Row = {name: 1e6 * median(each) for name, each in samples.items()}
            times.rows.append({"Size": size_label(size)} | microseconds)
        (signals if operation == "signal" else transfers).rows.append(leads)
        report.details.append(times)
    if transfers.rows:
        report.chart = bars(transfers.transposed("Size"))
    return report

"""Every collective against the best of four MPIs, and the allreduce against Gloo too."""

import argparse
import dataclasses
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from compare.bench import Bench
from compare.collective_problem import COLLECTIVES, Problem
from compare.jobs import Job, Task
from compare.peers import MPIS, YIELDING_OPEN_MPI
from compare.plot import ratio_chart
from compare.report import Cell, Report, Table, Target
from compare.rounds import Samples, Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=40, seconds=1, turn=0.002)
SIZES = {"8B": 8, "4KiB": 4 << 10, "64KiB": 64 << 10}
SIZES |= {"1MiB": 1 << 20, "16MiB": 16 << 20, "128MiB": 128 << 20}
CASES = [*COLLECTIVES, "windows", "crowded", "start-up"]
SLEY_SOURCES = ("collective_sley.c", "collective_task.c")
MPI_SOURCES = ("collective_mpi.c", "collective_task.c")
CROWD = 8
MOST_CROWDED_BYTES = 16 << 20
LEAST_WINDOW_BYTES = 64 << 10
STARTS = 9
MOST_PLOTTED_RATIO = 16

# The samples of each contender, Sley first, at each size.
Sweep = dict[str, dict[Task, Samples]]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, default=CASES, metavar="CASE", help=", ".join(CASES)
    )
    parser.add_argument(
        "--sizes",
        nargs="+",
        choices=SIZES,
        default=list(SIZES),
        metavar="SIZE",
        help=", ".join(SIZES),
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the allreduce, as SVG")


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    job: Job
    memory: str = "ordinary"


def sweep(
    name: str, ranks: int, sizes: Sequence[str], field: Sequence[Contender], schedule: Schedule
) -> Sweep:
    results = {}
    for size in sizes:
        problem = Problem(name, ranks, SIZES[size])
        tasks = [each.job.require(each.name, *problem.words, each.memory) for each in field]
        results[size] = interleave(tasks, schedule)
        for task in tasks:
            problem.check(task)
            task.drop()
    return results


def _speed_ups(samples: dict[Task, Samples]) -> dict[str, float]:
    """Each contender's time over Sley's."""
    sley = next(iter(samples.values()))
    return {task.name: ratio(theirs, sley) for task, theirs in samples.items()}


def _row(size: str, samples: dict[Task, Samples]) -> dict[str, Cell]:
    note = next(iter(samples)).note
    times = {task.name: 1e6 * median(theirs) for task, theirs in samples.items()}
    return {"Size": size, **({"Algorithm": note} if note else {}), **times}


def _add(report: Report, title: str, results: Sweep, rows: list[dict[str, Cell]]) -> None:
    if rows:
        report.tables.append(Table(f"{title}, in µs", rows))
    for size, samples in results.items():
        report.samples[f"{title}, {size}"] = {task.name: each for task, each in samples.items()}


def against_best(
    report: Report, title: str, results: Sweep, *, each: float | None, mean: float
) -> None:
    """`each` and `mean` are the targets for the speed-up at every size, and over all sizes."""
    column = "Best peer / Sley"
    leads = {size: min(list(_speed_ups(samples).values())[1:]) for size, samples in results.items()}
    rows = [
        _row(size, results[size]) | {column: Target(lead, at_least=each) if each else lead}
        for size, lead in leads.items()
    ]
    if rows:
        overall = Target(statistics.geometric_mean(leads.values()), at_least=mean)
        blank: dict[str, Cell] = dict.fromkeys(rows[0], "")
        rows.append(blank | {"Size": "Geometric mean", column: overall})
    _add(report, title, results, rows)


def _plot(results: Sweep) -> str:
    speed_ups = [_speed_ups(samples) for samples in results.values()]
    times = [1e6 * median(next(iter(samples.values()))) for samples in results.values()]
    return ratio_chart(
        "fp32 allreduce on 2 ranks: time as a multiple of Sley's, which is given below each size",
        [
            (size, f"{us:,.{2 if us < 10 else 0}f} µs")
            for size, us in zip(results, times, strict=True)
        ],
        {name: [column[name] for column in speed_ups] for name in speed_ups[0]},
        MOST_PLOTTED_RATIO,
    )


def _pairs(report: Report, bench: Bench, schedule: Schedule, options: argparse.Namespace) -> None:
    names = [name for name in COLLECTIVES if name in options.cases]
    if not names:
        return
    jobs = [bench.sley_job(*SLEY_SOURCES), *(bench.mpi_job(mpi, *MPI_SOURCES) for mpi in MPIS)]
    for name in names:
        field = [Contender(job.name, job) for job in jobs]
        is_allreduce = name.startswith("allreduce")
        if name == "allreduce":
            field.append(Contender("Gloo", bench.torch_job("allreduce_torch.py")))
        seconds = schedule.seconds * (2 if name == "allreduce" else 1)
        results = sweep(
            name, 2, options.sizes, field, dataclasses.replace(schedule, seconds=seconds)
        )
        each, mean = (1, 1.5) if is_allreduce else (None, 1)
        against_best(report, f"{name}, 2 ranks", results, each=each, mean=mean)
        if name == "allreduce" and options.plot:
            options.plot.write_text(_plot(results), encoding="utf-8")
    for job in jobs:
        job.close()


def _windows(report: Report, bench: Bench, schedule: Schedule, sizes: Sequence[str]) -> None:
    job = bench.sley_job(*SLEY_SOURCES)
    field = [Contender("Sley", job, "window"), Contender("Bare loop", job, "bare")]
    results = sweep("allreduce", 2, sizes, field, schedule)
    rows = []
    for size, samples in results.items():
        lag = 1 / _speed_ups(samples)["Bare loop"]
        judged = Target(lag, at_most=1.3) if SIZES[size] >= LEAST_WINDOW_BYTES else lag
        times = {task.name: 1e6 * median(theirs) for task, theirs in samples.items()}
        rows.append({"Size": size, **times, "Sley / bare loop": judged})
    _add(report, "allreduce in window memory, 2 ranks", results, rows)


def _crowded(report: Report, bench: Bench, schedule: Schedule, sizes: Sequence[str]) -> None:
    jobs = [bench.sley_job(*SLEY_SOURCES, ranks=CROWD)]
    jobs.append(bench.mpi_job(YIELDING_OPEN_MPI, *MPI_SOURCES, ranks=CROWD))
    sizes = [size for size in sizes if SIZES[size] <= MOST_CROWDED_BYTES]
    results = sweep("allreduce", CROWD, sizes, [Contender(job.name, job) for job in jobs], schedule)
    against_best(report, f"allreduce, {CROWD} ranks on 2 cores", results, each=None, mean=1.5)


def _start_once(bench: Bench) -> float:
    """Seconds from before the first process starts until the first allreduce has ended."""
    start = time.monotonic()
    job = bench.sley_job(*SLEY_SOURCES, ranks=CROWD)
    job.require(job.name, "allreduce", CROWD, SIZES["4KiB"], "ordinary").seconds(0, 1)
    seconds = time.monotonic() - start
    job.close()
    return seconds


def _start_up(report: Report, bench: Bench) -> None:
    _start_once(bench)  # which may compile the worker
    samples = {number: _start_once(bench) for number in range(STARTS)}
    title = f"Start-up and a first allreduce, {CROWD} ranks on 2 cores"
    milliseconds = Target(1e3 * median(samples), at_most=50)
    report.tables.append(Table(title, [{"Library": "Sley", "ms": milliseconds}]))
    report.samples[title] = {"Sley": samples}


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    report = Report([], {})
    _pairs(report, bench, schedule, options)
    if "windows" in options.cases:
        _windows(report, bench, schedule, options.sizes)
    if "crowded" in options.cases:
        _crowded(report, bench, schedule, options.sizes)
    if "start-up" in options.cases:
        _start_up(report, bench)
    return report

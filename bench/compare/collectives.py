"""Every collective against the best of four MPIs, and the allreduce against Gloo too."""

import argparse
import dataclasses
import statistics
import time
from collections.abc import Sequence

from compare.bench import Bench
from compare.collective_problem import COLLECTIVES, Problem
from compare.jobs import Job, Task
from compare.peers import MPIS, YIELDING_OPEN_MPI
from compare.plot import ratio_chart
from compare.report import MEAN, Report, Row, Table, Target, size_label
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
LEAD = "The best peer's time / Sley's"

# The samples of each contender, Sley first, by the label of each size.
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
        results[size_label(SIZES[size])] = interleave(tasks, schedule)
        for task in tasks:
            problem.check(task)
            task.drop()
    return results


def _speed_ups(samples: dict[Task, Samples]) -> dict[str, float]:
    """Each contender's time over Sley's."""
    sley = next(iter(samples.values()))
    return {task.name: ratio(theirs, sley) for task, theirs in samples.items()}


def record(report: Report, case: str, results: Sweep) -> Table:
    """Keep the samples, and return each contender's times."""
    rows: list[Row] = []
    for size, samples in results.items():
        report.samples[f"{case}, {size}"] = {task.name: each for task, each in samples.items()}
        times: Row = {task.name: 1e6 * median(each) for task, each in samples.items()}
        algorithm = next(iter(samples)).note
        rows.append({"Size": size} | times | ({"Sley's algorithm": algorithm} if algorithm else {}))
    return Table(case, rows).transposed("µs")


def leads(case: str, results: Sweep, *, each: float | None, mean: float | None) -> Row:
    """`each` and `mean` are the targets for the speed-up at every size, and over all sizes."""
    lead = {size: min(list(_speed_ups(samples).values())[1:]) for size, samples in results.items()}
    row: Row = {LEAD: case} | {size: Target(value, at_least=each) for size, value in lead.items()}
    goals = [f"{each:g} at each size"] if each else []
    goals += [f"{mean:g} in the mean"] if mean else []
    overall = Target(statistics.geometric_mean(lead.values()), at_least=mean)
    return row | {MEAN: overall, "Target": ", ".join(goals)}


def title_of(name: str) -> str:
    special = {"allreduce-in-place": "Allreduce in place", "sendrecv": "Send with receive"}
    return special.get(name, name.capitalize())


def _plot(results: Sweep) -> str:
    speed_ups = [_speed_ups(samples) for samples in results.values()]
    times = [1e6 * median(next(iter(samples.values()))) for samples in results.values()]
    return ratio_chart(
        "fp32 allreduce on 2 ranks: each peer's time / Sley's, which is given below",
        [
            (size, f"{us:,.{2 if us < 10 else 0}f} µs")
            for size, us in zip(results, times, strict=True)
        ],
        {name: [column[name] for column in speed_ups] for name in list(speed_ups[0])[1:]},
        MOST_PLOTTED_RATIO,
    )


def _pairs(
    report: Report, bench: Bench, schedule: Schedule, options: argparse.Namespace
) -> list[Row]:
    names = [name for name in COLLECTIVES if name in options.cases]
    if not names:
        return []
    rows = []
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
        rows.append(leads(title_of(name), results, each=each, mean=mean))
        times = record(report, f"{title_of(name)}, 2 ranks", results)
        if name == "allreduce":
            report.tables.append(times)
            report.chart = _plot(results)
        else:
            report.details.append(times)
    for job in jobs:
        job.close()
    return rows


def _windows(report: Report, bench: Bench, schedule: Schedule, sizes: Sequence[str]) -> None:
    job = bench.sley_job(*SLEY_SOURCES)
    field = [Contender("Sley", job, "window"), Contender("Bare loop", job, "bare")]
    results = sweep("allreduce", 2, sizes, field, schedule)
    table = record(report, "Allreduce in window memory, 2 ranks", results)
    row: Row = {"µs": "Sley's time / the bare loop's"}
    for size in sizes:
        label = size_label(SIZES[size])
        bound = 1.3 if SIZES[size] >= LEAST_WINDOW_BYTES else None
        row[label] = Target(1 / _speed_ups(results[label])["Bare loop"], at_most=bound)
    table.rows.append(row)
    report.tables.append(table)


def _crowded(report: Report, bench: Bench, schedule: Schedule, sizes: Sequence[str]) -> list[Row]:
    sizes = [size for size in sizes if SIZES[size] <= MOST_CROWDED_BYTES]
    if not sizes:
        return []
    jobs = [bench.sley_job(*SLEY_SOURCES, ranks=CROWD)]
    jobs.append(bench.mpi_job(YIELDING_OPEN_MPI, *MPI_SOURCES, ranks=CROWD))
    results = sweep("allreduce", CROWD, sizes, [Contender(job.name, job) for job in jobs], schedule)
    case = f"Allreduce, {CROWD} ranks on 2 cores"
    report.details.append(record(report, case, results))
    return [leads(f"{case}, beside yielding Open MPI", results, each=None, mean=1.5)]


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
    summary = Table("Collectives in fp32, on 2 ranks", _pairs(report, bench, schedule, options))
    report.tables.append(summary)
    if "windows" in options.cases:
        _windows(report, bench, schedule, options.sizes)
    if "crowded" in options.cases:
        summary.rows += _crowded(report, bench, schedule, options.sizes)
    if "start-up" in options.cases:
        _start_up(report, bench)
    return report

"""The barrier against MPI's, with a core for each rank and with 8 ranks on 2 cores."""

import argparse
from collections.abc import Sequence

from compare import BenchError
from compare.bench import Bench
from compare.jobs import Task
from compare.peers import MPIS, YIELDING_OPEN_MPI, Mpi
from compare.report import Cell, Report, Table, Target
from compare.rounds import Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=200, seconds=8, turn=0.01)
CASES: dict[int, Sequence[Mpi]] = {2: MPIS, 8: [YIELDING_OPEN_MPI]}
LATE_US = 5000


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ranks",
        type=int,
        nargs="+",
        choices=CASES,
        default=list(CASES),
        help="the numbers of ranks to run on the two cores (default: both)",
    )


def _check(task: Task, ranks: int) -> None:
    """Whichever rank comes late, none may leave before it arrives."""
    for late in range(ranks):
        arrivals, departures = zip(*task.numbers("late", late, LATE_US), strict=True)
        if min(departures) < max(arrivals):
            raise BenchError(f"{task.name} let a rank through before rank {late} had arrived")


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    report = Report([], {})
    for ranks in options.ranks:
        jobs = [bench.sley_job("barrier_sley.c", ranks=ranks)]
        jobs += [bench.mpi_job(mpi, "barrier_mpi.c", ranks=ranks) for mpi in CASES[ranks]]
        tasks = [job.require(job.name) for job in jobs]
        samples = interleave(tasks, schedule)
        rows: list[dict[str, Cell]] = []
        for task in tasks:
            _check(task, ranks)
            speed = Target(ratio(samples[task], samples[tasks[0]]), at_least=1)
            rows.append(
                {
                    "Library": task.name,
                    "µs": 1e6 * median(samples[task]),
                    "Its time / Sley's": "" if task is tasks[0] else speed,
                    "Rounds": len(samples[task]),
                }
            )
        case = f"Barrier, {ranks} ranks on 2 cores"
        report.tables.append(Table(case, rows))
        report.samples[case] = {task.name: samples[task] for task in tasks}
    return report

"""The barrier against MPI's, with a core for each rank and with 8 ranks on 2 cores."""

import argparse
from collections.abc import Sequence

from compare import BenchError
from compare.bench import Bench
from compare.jobs import Task
from compare.peers import MPIS, YIELDING_OPEN_MPI, Mpi
from compare.report import Report, Row, Table, Target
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
    summary = Table("The barrier", [])
    report = Report([summary], {})
    for ranks in options.ranks:
        jobs = [bench.sley_job("barrier_sley.c", ranks=ranks)]
        jobs += [bench.mpi_job(mpi, "barrier_mpi.c", ranks=ranks) for mpi in CASES[ranks]]
        tasks = [job.require(job.name) for job in jobs]
        samples = interleave(tasks, schedule)
        for task in tasks:
            _check(task, ranks)
        sley, *peers = tasks
        speeds = {peer: ratio(samples[peer], samples[sley]) for peer in peers}
        best = min(peers, key=speeds.__getitem__)
        summary.rows.append(
            {
                "Ranks on 2 cores": ranks,
                "Sley, µs": 1e6 * median(samples[sley]),
                "Fastest peer": best.name,
                "Its µs": 1e6 * median(samples[best]),
                "Its time / Sley's": Target(speeds[best], at_least=1),
            }
        )
        case = f"{ranks} ranks on 2 cores"
        rows: list[Row] = [
            {"Library": task.name, "µs": 1e6 * median(each), "Rounds": len(each)}
            for task, each in samples.items()
        ]
        report.details.append(Table(case, rows))
        report.samples[case] = {task.name: samples[task] for task in tasks}
    return report

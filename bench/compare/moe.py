"""Dispatch and combine against a permutation with MPI_Alltoallv, PyTorch and a plain copy."""

import argparse
import array
import itertools
import math
import random
from collections.abc import Sequence
from pathlib import Path

from compare import BenchError
from compare.bench import Bench
from compare.jobs import Job, Task
from compare.peers import MPIS
from compare.report import Report, Row, Table, Target
from compare.rounds import Samples, Schedule, interleave, keep_fastest, median, ratio

SCHEDULE = Schedule(rounds=30, seconds=3, turn=0.01)
HIDDEN, TOP_K, EXPERTS = 7168, 8, 256
TOKENS = [8, 128, 4096]
# How popular each expert is.
ROUTINGS = {"uniform": [1.0] * EXPERTS, "skewed": [1 / (e + 1) for e in range(EXPERTS)]}
PERIOD = 251
WEIGHT_SUM = sum(k + 1 for k in range(TOP_K)) / 32


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokens",
        type=int,
        nargs="+",
        choices=TOKENS,
        default=TOKENS,
        help="the tokens on each rank (default: all)",
    )
    parser.add_argument(
        "--routings",
        nargs="+",
        choices=ROUTINGS,
        default=list(ROUTINGS),
        help="how tokens choose their experts (default: both)",
    )


def _element(rank: int, token: int, column: int) -> int:
    return (token + column + 100 * rank) % PERIOD


class Problem:
    """Two ranks' choices of experts, and the rows that each rank must get."""

    def __init__(self, tokens: int, routing: str, file: Path) -> None:
        self.tokens = tokens
        draw = random.Random(0)
        odds = list(itertools.accumulate(ROUTINGS[routing]))
        ids = array.array("i")
        for _ in range(2 * tokens):
            chosen: dict[int, None] = {}
            while len(chosen) < TOP_K:
                chosen[draw.choices(range(EXPERTS), cum_weights=odds)[0]] = None
            ids.extend(chosen)
        file.write_bytes(ids.tobytes())
        order = sorted(range(len(ids)), key=ids.__getitem__)
        # For each rank, the rank and the token of each of its rows.
        self.rows = [
            [divmod(i // TOP_K, tokens) for i in order if ids[i] // (EXPERTS // 2) == rank]
            for rank in range(2)
        ]
        self.words: list[object] = [tokens, HIDDEN, TOP_K, EXPERTS, file, *map(len, self.rows)]

    def check(self, task: Task) -> None:
        """A task's values are y and then its rows."""
        end = (self.tokens + min(map(len, self.rows))) * HIDDEN
        indices = range(0, end, end // 499 | 1)
        for rank, values in enumerate(task.numbers("values", *indices)):
            for index, value in zip(indices, values, strict=True):
                row, column = divmod(index, HIDDEN)
                wanted: float
                if row < self.tokens:
                    wanted = WEIGHT_SUM * _element(rank, row, column)
                else:
                    wanted = _element(*self.rows[rank][row - self.tokens], column)
                if not math.isclose(value, wanted, rel_tol=2**-8):
                    raise BenchError(f"{task.name} left {value} in element {index}, not {wanted}")


def _fastest_mpi(jobs: Sequence[Job], problem: Problem, sends: str, schedule: Schedule) -> Task:
    """A knock-out, since a large task takes gigabytes: first of the stores, then of the MPIs."""
    trial = Schedule(min(schedule.rounds, 7), schedule.seconds / 8, schedule.turn / 2)

    def entrant(job: Job, stores: str) -> Task:
        task = job.require(job.name, *problem.words, sends, stores)
        task.note = stores
        return task

    best = keep_fastest([entrant(jobs[0], stores) for stores in ("cached", "streamed")], trial)
    for job in jobs[1:]:
        best = keep_fastest([best, entrant(job, best.note)], trial)
    return best


def _ratios(samples: dict[str, Samples]) -> Row:
    sley = samples["Sley"]
    return {
        "µs": 1e6 * median(sley),
        "Over permute + MPI_Alltoallv": Target(ratio(samples["MPI"], sley), at_least=2),
        "Over MPI that sends a token once": Target(ratio(samples["MPI, tokens once"], sley)),
        "Over PyTorch + Gloo": Target(ratio(samples["PyTorch"], sley), at_least=5),
        "Time / plain copy": Target(ratio(sley, samples["Copy"]), at_most=1.5),
    }


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    ratios = Table("Dispatch and combine on 2 ranks, by the tokens on each and their routing", [])
    times = Table("Microseconds a call", [])
    report = Report([ratios], {}, details=[times])
    sley = bench.sley_job("moe_sley.c", "moe_problem.c")
    mpis = [bench.mpi_job(mpi, "moe_mpi.c", "moe_problem.c") for mpi in MPIS]
    torch = bench.torch_job("moe_torch.py")
    for tokens, routing in itertools.product(options.tokens, options.routings):
        problem = Problem(tokens, routing, bench.scratch / "ids")
        tasks = {
            "MPI": _fastest_mpi(mpis, problem, "rows", schedule),
            "MPI, tokens once": _fastest_mpi(mpis, problem, "tokens", schedule),
            "PyTorch": torch.require("PyTorch", *problem.words),
            "Copy": sley.require("Copy", *problem.words, "copy"),
            "Sley": sley.require("Sley", *problem.words, "sley"),
        }
        timed = interleave(list(tasks.values()), schedule)
        samples = {name: timed[task] for name, task in tasks.items()}
        for name, task in tasks.items():
            if name != "Copy":
                problem.check(task)
            task.drop()
        report.samples[f"{tokens} tokens, {routing}"] = samples
        best = f"{tasks['MPI'].name}, {tasks['MPI'].note}"
        case: Row = {"Tokens a rank": tokens, "Routing": routing}
        ratios.rows.append(case | _ratios(samples))
        microseconds: Row = {name: 1e6 * median(each) for name, each in samples.items()}
        times.rows.append(case | microseconds | {"Fastest MPI": best})
    return report

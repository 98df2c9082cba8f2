"""The allreduce and the fused matmul between two test hosts, against Open MPI and Gloo."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence

from compare import BenchError, collectives
from compare.bench import Bench
from compare.collective_problem import COLLECTIVES
from compare.collectives import MPI_SOURCES, SIZES, SLEY_SOURCES, Contender
from compare.gmm_problem import SHAPES, Inputs
from compare.hosts import Hosts
from compare.jobs import Job, Task
from compare.peers import network_mpis
from compare.plot import bars
from compare.report import Report, Row, Table, Target
from compare.rounds import Samples, Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=40, seconds=2, turn=0.005)
CASES = ["2x1", "2x2", "fused"]
# By the ranks in a host: the allreduce's least speed-up at each size, and in the mean.
TARGETS = {1: (1, None), 2: (None, 1.5)}
PROOF_BYTES = 1 << 20
FUSED_SHAPE = SHAPES["dense-prefill"]


def add_options(parser: argparse.ArgumentParser) -> None:
    for flag, names, default in (
        ("cases", CASES, CASES),
        ("sizes", list(SIZES), list(SIZES)),
        ("collectives", list(COLLECTIVES), ["allreduce"]),
    ):
        parser.add_argument(
            f"--{flag}",
            nargs="+",
            choices=names,
            default=default,
            metavar=flag[:-1].upper(),
            help=f"{', '.join(names)} (default: {'all' if default == names else default[0]})",
        )


def _prove_apart(hosts: Hosts, job: Job, ranks: int) -> None:
    """A contender that found shared memory between the hosts would not be timing the network."""
    task = job.require(job.name, "allreduce", ranks, PROOF_BYTES, "ordinary")
    before = hosts.sent_bytes()
    task.seconds(0, 1)
    if hosts.sent_bytes() - before < PROOF_BYTES:
        raise BenchError(f"{job.name} did not send its data over the link")
    task.drop()


def _collectives(
    report: Report, bench: Bench, schedule: Schedule, options: argparse.Namespace, each_host: int
) -> list[Row]:
    rows = []
    ranks = 2 * each_host
    jobs = [bench.sley_job(*SLEY_SOURCES, ranks=ranks)]
    jobs += [bench.mpi_job(mpi, *MPI_SOURCES, ranks=ranks) for mpi in network_mpis(each_host > 1)]
    gloo = bench.torch_job("allreduce_torch.py", name="Gloo", ranks=ranks)
    for job in (*jobs, gloo):
        _prove_apart(bench.enter_hosts(), job, ranks)
    for name in options.collectives:
        print(f"Timing {name} on 2 x {each_host}", file=sys.stderr)
        field = [Contender(job.name, job) for job in jobs + [gloo] * (name == "allreduce")]
        sizes = [size for size in options.sizes if name.startswith("allreduce") or size != "8B"]
        if not sizes:
            continue
        results = collectives.sweep(name, ranks, sizes, field, schedule)
        case = f"{collectives.title_of(name)}, 2 hosts × {each_host}"
        times = collectives.record(report, case, results)
        (report.tables if name == "allreduce" else report.details).append(times)
        each, mean = TARGETS[each_host] if name.startswith("allreduce") else (None, None)
        rows.append(collectives.leads(case, results, each=each, mean=mean))
    for job in (*jobs, gloo):
        job.close()
    return rows


def _hidden_share(fused: Samples, matmul: Samples, link_seconds: float) -> float:
    exposed = {turn: fused[turn] - matmul[turn] for turn in fused.keys() & matmul.keys()}
    return 1 - median(exposed) / link_seconds


def _match_link(hosts: Hosts, matmul: Task, allreduce: Task, sum_bytes: int) -> float:
    """Slow the link until the two take as long as each other, and return its bits a second."""
    # Each host of two sends as many bytes as the allreduce's message has.
    rate = 8 * sum_bytes / matmul.seconds(1, 1)
    hosts.limit(rate)
    trial = interleave([matmul, allreduce], Schedule(rounds=7, seconds=5))
    rate *= ratio(trial[allreduce], trial[matmul])
    hosts.limit(rate)
    return rate


def _fused(report: Report, bench: Bench, schedule: Schedule) -> None:
    print("Timing the fused operator", file=sys.stderr)
    inputs = Inputs(FUSED_SHAPE, bench.scratch)
    problem = FUSED_SHAPE.words("bf16", FUSED_SHAPE.weight_bytes)
    sum_bytes = 4 * sum(FUSED_SHAPE.rows) * FUSED_SHAPE.n
    job = bench.sley_job("gmm_sley.c", "gmm_problem.c")
    forms = {"Fused": "allreduce", "Matmul, then allreduce": "unfused", "Matmul": "local"}
    fused, unfused, matmul = tasks = [
        job.require(name, form, "packed", *problem) for name, form in forms.items()
    ]
    allreduce = bench.sley_job(*SLEY_SOURCES).require(
        "fp32 allreduce", "allreduce", 2, sum_bytes, "ordinary"
    )
    rate = _match_link(bench.enter_hosts(), matmul, allreduce, sum_bytes)
    samples = interleave(
        [*tasks, allreduce], dataclasses.replace(schedule, seconds=5 * schedule.seconds)
    )
    for task in tasks:
        inputs.check(task, "bf16", local=task is matmul)
    # The fused operator sends half of the sums in fp32, and the other half rounded to bf16.
    hidden = _hidden_share(samples[fused], samples[matmul], 0.75 * median(samples[allreduce]))
    row = {task.name: 1e3 * median(each) for task, each in samples.items()}
    speed_up = ratio(samples[unfused], samples[fused])
    title = f"The fused operator in bf16, 2 hosts × 1, at {rate / 1e6:.0f} Mbit/s, in ms"
    judged = {
        "Speed-up": Target(speed_up, at_least=1.5),
        "Share of its traffic hidden": Target(hidden, at_least=0.8, percent=True),
    }
    report.tables.append(Table(title, [{"Shape": FUSED_SHAPE.name, **row, **judged}]))
    report.samples[title] = {task.name: each for task, each in samples.items()}


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    report = Report([], {})
    cases: Sequence[str] = options.cases
    summary = Table("Between two hosts, in fp32: the best peer's time / Sley's", [])
    bench.enter_hosts()
    for each_host in TARGETS:
        if f"2x{each_host}" in cases:
            summary.rows += _collectives(report, bench, schedule, options, each_host)
    if summary.rows:
        report.tables.append(summary)
        report.chart = bars(summary.transposed("Size"))
    if "fused" in cases:
        _fused(report, bench, schedule)
    return report

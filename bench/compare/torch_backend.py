"""The torch.distributed back end against Gloo: all_reduce, and a step of DDP."""

import argparse

from compare import BenchError
from compare.bench import Bench
from compare.jobs import Job
from compare.plot import bars
from compare.report import Report, Row, Table, Target, size_label
from compare.rounds import Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=40, seconds=4, turn=0.03)
WORKER = "backend_torch.py"
# Bytes, and how many times as fast as Gloo Sley should be.
ALLREDUCES = {4: 20, 1 << 12: 20, 1 << 16: 20, 1 << 20: None, 1 << 24: 4}
# Width, layers, and rows on each rank.
MODELS = [(256, 4, 32), (1024, 8, 32), (1024, 8, 256)]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=["allreduce", "ddp"], help="default: both")


def _race(
    jobs: tuple[Job, Job], schedule: Schedule, report: Report, words: str, goal: float | None
) -> Row:
    """Each back end stands by the better of its two placements."""
    sides = [
        [job.require(f"{job.name}, {place}", words, place) for place in ("pinned", "free")]
        for job in jobs
    ]
    tasks = [task for side in sides for task in side]
    samples = interleave(tasks, schedule)
    sley, gloo = (min(side, key=lambda task: median(samples[task])) for side in sides)
    if sley.numbers("values", 0, -1) != gloo.numbers("values", 0, -1):
        raise BenchError(f"Sley and Gloo give different results for {words}")
    for task in tasks:
        task.drop()
    report.samples[words] = {task.name: samples[task] for task in tasks}
    report.details[0].rows.append({"Case": words, "Sley": sley.note, "Gloo": gloo.note})
    speed = ratio(samples[gloo], samples[sley])
    return {
        "Sley, µs": 1e6 * median(samples[sley]),
        "Gloo, µs": 1e6 * median(samples[gloo]),
        "Gloo's time / Sley's": Target(speed, at_least=goal),
    }


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    report = Report([], {}, details=[Table("The better placements", [])])
    jobs = (
        bench.torch_job(WORKER, "sley", bench.python_package(), name="Sley"),
        bench.torch_job(WORKER, "gloo", name="Gloo"),
    )
    if options.only != "ddp":
        rows: list[Row] = [
            {"Size": size_label(size), **_race(jobs, schedule, report, f"allreduce {size}", goal)}
            for size, goal in ALLREDUCES.items()
        ]
        table = Table("dist.all_reduce, fp32, 2 ranks", rows)
        report.tables.append(table.transposed("`dist.all_reduce`"))
        report.chart = bars(table)
    if options.only != "allreduce":
        rows = [
            {"A step of DDP": f"MLP of {layers} × {width}, {batch} rows a rank"}
            | _race(jobs, schedule, report, f"ddp {width} {layers} {batch}", None)
            for width, layers, batch in MODELS
        ]
        report.tables.append(Table("A step of DDP, fp32, 2 ranks", rows))
    return report

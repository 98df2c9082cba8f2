"""sley.torch.shard against PyTorch's tensor parallelism over Gloo, and against one process."""

import argparse

from compare import BenchError
from compare.bench import Bench
from compare.jobs import Job
from compare.report import Cell, Report, Table, Target
from compare.rounds import Schedule, interleave, median, ratio

SCHEDULE = Schedule(rounds=20, seconds=30, turn=0.15)
MODELS = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"]
DTYPES = ["bfloat16", "float32"]
PHASES = {"decode": "Decoding a token after 16", "prefill": "Prefill of 128 tokens"}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", action="append", help=f"default: {' and '.join(MODELS)}")
    parser.add_argument("--only", choices=PHASES, help="default: both")
    parser.add_argument("--peer-dtype", choices=DTYPES, help="default: the faster for each peer")


def _race(
    job: Job, schedule: Schedule, report: Report, case: str, dtypes: list[str]
) -> dict[str, Cell]:
    """Each peer stands by its best type and placement."""
    ways = (
        ["sley bfloat16 pinned"],
        [f"gloo {dtype} {place}" for dtype in dtypes for place in ("pinned", "free")],
        [f"alone {dtype} free" for dtype in dtypes],
    )
    sides = [[job.require(way, case, way) for way in side] for side in ways]
    tasks = [task for side in sides for task in side]
    samples = interleave(tasks, schedule)
    if len({task.numbers("values", 0)[0][0] for task in tasks}) != 1:
        raise BenchError(f"the contenders predict different tokens for {case}")
    for task in tasks:
        task.drop()
    report.samples[case] = {task.name: samples[task] for task in tasks}
    sley, gloo, alone = (min(side, key=lambda task: median(samples[task])) for side in sides)
    over_gloo, over_alone = (ratio(samples[peer], samples[sley]) for peer in (gloo, alone))
    decodes = case.endswith("decode")
    return {
        "Sley, ms": 1e3 * median(samples[sley]),
        "Gloo, ms": 1e3 * median(samples[gloo]),
        "One process, ms": 1e3 * median(samples[alone]),
        "Over PyTorch's tensor parallelism on Gloo": Target(
            over_gloo, at_least=1.5 if decodes else None
        ),
        "Over one process with two threads": Target(over_alone, at_least=1 if decodes else None),
        "Peers' best": f"{gloo.note}; {alone.note}",
    }


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    report = Report([], {})
    python = bench.peers.python_with("transformers")
    job = bench.torch_job("models_torch.py", bench.python_package(), python=python)
    dtypes = [options.peer_dtype] if options.peer_dtype else DTYPES
    for phase in [options.only] if options.only else PHASES:
        rows: list[dict[str, Cell]] = [
            {"Model": model, **_race(job, schedule, report, f"{model} {phase}", dtypes)}
            for model in options.model or MODELS
        ]
        report.tables.append(Table(f"{PHASES[phase]}, 2 ranks, Sley in bf16", rows))
    return report

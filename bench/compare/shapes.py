"""The fused grouped matmul on awkward shapes, against the roofline and oneDNN with MPI."""

import argparse
import sys

from compare.bench import Bench
from compare.gmm import Contenders, add_shapes_option
from compare.gmm_problem import Inputs, Packing, Shape
from compare.report import Report, Row, Table, Target
from compare.rounds import Samples, Schedule, interleave, median, ratio, work

SCHEDULE = Schedule(rounds=15, seconds=1, turn=0.01)
DTYPE = "bf16"
LAYOUTS = {"packed": "packed", "[K,N]": "kn", "[N,K]": "nk"}

SHAPES = {
    shape.name: shape
    for shape in (
        Shape("odd-decode", (1,), 3001, 2999),
        Shape("odd-few-rows", (5, 6, 7), 1001, 1001),
        Shape("odd-prefill", (301,), 1001, 999),
        Shape("256-experts", (1, 0, 2, 1, 0, 3, 0, 1) * 32, 128, 512),
        Shape("1024-groups", (1,) * 1024, 64, 64),
        Shape("one-huge-group", (1,) * 32 + (1024,) + (1,) * 31, 256, 512),
        Shape("narrow-decode", (1, 2) * 16, 4096, 8),
        Shape("narrow-prefill", (4096,), 1024, 8),
        Shape("shallow-decode", (1, 2) * 16, 24, 4096),
        Shape("shallow-prefill", (1024,), 8, 2048),
        Shape("65-columns", (1, 2, 16, 64) * 8, 1024, 65),
        Shape("193-rows", (193,), 1024, 1024),
    )
}


def add_options(parser: argparse.ArgumentParser) -> None:
    add_shapes_option(parser, SHAPES)


def _roofline(shape: Shape, packing: Packing, flop: Samples, byte: Samples) -> Samples:
    """In each round, the sum over groups of the longer time that the two limits allow."""

    def group(rows: int, number: int) -> float:
        elements = shape.k * shape.n * packing.share + rows * (shape.k + shape.n)
        return max(2 * rows * shape.k * shape.n * flop[number], 2 * elements * byte[number])

    rounds = flop.keys() & byte.keys()
    return {number: sum(group(rows, number) for rows in shape.rows if rows) for number in rounds}


def _measure(contenders: Contenders, shape: Shape) -> dict[str, Samples]:
    inputs = Inputs(shape, contenders.bench.scratch)
    problem = shape.words(DTYPE, contenders.rotation_bytes)
    onednn, expert = contenders.fastest_expert(problem)
    onednn.drop()
    matmuls = {"oneDNN + MPI": expert} | {
        name: contenders.sley.require(f"Sley, {name}", "allreduce", layout, *problem)
        for name, layout in LAYOUTS.items()
    }
    limits = [contenders.peaks[DTYPE], contenders.read]
    timed = interleave([*matmuls.values(), *limits], contenders.schedule)
    for task in matmuls.values():
        inputs.check(task, DTYPE, local=False)
        task.drop()
    flop, byte = ({i: time / work(task) for i, time in timed[task].items()} for task in limits)
    samples = {name: timed[task] for name, task in matmuls.items()}
    packing = Packing.of(matmuls["packed"])
    return samples | {"roofline": _roofline(shape, packing, flop, byte)}


def _row(shape: Shape, samples: dict[str, Samples]) -> Row:
    packed = samples["packed"]
    return {
        "Shape": shape.name,
        "Packed, ms": 1e3 * median(packed),
        **{
            f"Share of roofline, {name}": f"{ratio(samples['roofline'], samples[name]):.0%}"
            for name in LAYOUTS
        },
        "Over oneDNN + MPI": Target(ratio(samples["oneDNN + MPI"], packed), at_least=0.97),
        "[K,N] / packed": Target(ratio(samples["[K,N]"], packed), at_most=1.3),
        "[N,K] / packed": Target(ratio(samples["[N,K]"], packed), at_most=1.3),
    }


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    contenders = Contenders(bench, schedule, [DTYPE])
    samples = {}
    for name in options.shapes:
        print(f"Timing {name}", file=sys.stderr)
        samples[name] = _measure(contenders, SHAPES[name])
    rows = [_row(SHAPES[name], each) for name, each in samples.items()]
    return Report([Table(f"Awkward shapes in {DTYPE}, at 2 ranks with a core each", rows)], samples)

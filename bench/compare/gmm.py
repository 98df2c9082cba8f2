"""The fused grouped matmul against PyTorch with Gloo, oneDNN with MPI, and the roofline."""

import argparse
import functools
import sys

from compare import machine
from compare.bench import Bench
from compare.gmm_problem import SHAPES, UNIT_ROUNDOFF, Inputs, Shape
from compare.gmm_tables import Case, summarize
from compare.jobs import Job, Task
from compare.peers import MPIS
from compare.report import Report
from compare.rounds import Schedule, interleave, keep_fastest, supported, work

SCHEDULE = Schedule(rounds=40, seconds=8)

# Virtual machines often report less cache than they have.
MIN_ROTATION_BYTES = 128 << 20

# The instructions that multiply each type and add in fp32.
INSTRUCTIONS = {"fp16": ("avx2", "avx512"), "bf16": ("avx2", "avx512", "avx512bf16")}


def add_shapes_option(parser: argparse.ArgumentParser, shapes: dict[str, Shape] = SHAPES) -> None:
    parser.add_argument(
        "--shapes",
        nargs="+",
        choices=shapes,
        default=list(shapes),
        metavar="SHAPE",
        help="any of %(choices)s (default: all)",
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    add_shapes_option(parser)
    parser.add_argument(
        "--dtypes",
        nargs="+",
        choices=UNIT_ROUNDOFF,
        default=list(UNIT_ROUNDOFF),
        help="the types of x, the weights and y (default: both)",
    )


def rotation_bytes(bench: Bench) -> int:
    return max(MIN_ROTATION_BYTES, 2 * machine.last_level_cache_bytes(bench.cpus[0]))


class Contenders:
    """The jobs, which last for the whole comparison, and the trials that pick their best forms."""

    def __init__(self, bench: Bench, schedule: Schedule, dtypes: list[str]) -> None:
        self.bench = bench
        self.schedule = schedule
        self.trial = Schedule(min(schedule.rounds, 9), schedule.seconds / 8, schedule.turn / 2)
        self.rotation_bytes = rotation_bytes(bench)
        self.sley = bench.sley_job("gmm_sley.c", "gmm_problem.c")
        self.roofline = bench.sley_job("roofline.c")
        self.experts = [
            bench.mpi_job(mpi, "gmm_onednn.c", "gmm_problem.c", onednn=True) for mpi in MPIS
        ]
        self.read = self._fastest_read()
        self.peaks = {dtype: self._fastest_instruction(dtype) for dtype in dtypes}

    @functools.cached_property
    def torch(self) -> Job:
        return self.bench.torch_job("gmm_torch.py")

    def _fastest_read(self) -> Task:
        reads = [
            self.roofline.require(
                f"streams: {streams}, prefetch: {ahead} bytes ahead",
                "read",
                self.rotation_bytes,
                streams,
                ahead,
            )
            for streams in (1, 2, 4, 8, 16)
            for ahead in (0, 1024)
        ]
        return keep_fastest(reads, self.trial, by_work=True)

    def _fastest_instruction(self, dtype: str) -> Task:
        peaks = (self.roofline.prepare(name, "peak", name) for name in INSTRUCTIONS[dtype])
        return keep_fastest(supported("multiply-add", peaks), self.trial, by_work=True)

    def fastest_expert(self, problem: list[object]) -> tuple[Task, Task]:
        """oneDNN's fastest matmul: alone, and followed by the fastest allreduce."""
        forms = (
            self.experts[0].prepare(form, form, "none", *problem)
            for form in (
                f"{types} {layout}"
                for types in ("native", "mixed", "fp32")
                for layout in ("packed", "nk")
            )
        )
        matmul = keep_fastest(supported("oneDNN's matmul", forms), self.trial)
        allreduces = [
            job.require(placement, "none none", placement, *problem)
            for job in self.experts
            for placement in ("in-place", "out-of-place")
        ]
        allreduce = keep_fastest(allreduces, self.trial)
        allreduce.drop()
        name = f"oneDNN, then {allreduce.job.name} {allreduce.name}"
        return matmul, allreduce.job.require(name, matmul.name, allreduce.name, *problem)

    def measure(self, shape: Shape, dtype: str, inputs: Inputs) -> Case:
        problem = shape.words(dtype, self.rotation_bytes)
        onednn, expert = self.fastest_expert(problem)
        matmuls = {
            "fused": self.sley.require("Sley, fused", "allreduce packed", *problem),
            "matmul": self.sley.require("Sley, matmul alone", "local packed", *problem),
            "kn": self.sley.require("Sley, [K,N] in place", "allreduce kn", *problem),
            "nk": self.sley.require("Sley, [N,K] in place", "allreduce nk", *problem),
            "onednn": onednn,
            "expert": expert,
            "usual": self.torch.require("PyTorch with Gloo", *problem),
        }
        limits = {"peak": self.peaks[dtype], "read": self.read}
        tasks = matmuls | limits
        samples = interleave(list(tasks.values()), self.schedule)
        for role, task in matmuls.items():
            inputs.check(task, dtype, local=role in ("matmul", "onednn"))
            task.drop()
        return Case(
            shape,
            dtype,
            tasks,
            samples={role: samples[task] for role, task in tasks.items()},
            work={role: work(task) for role, task in limits.items()},
        )


def compare(bench: Bench, schedule: Schedule, options: argparse.Namespace) -> Report:
    contenders = Contenders(bench, schedule, options.dtypes)
    cases = []
    for name in options.shapes:
        inputs = Inputs(SHAPES[name], bench.scratch)
        for dtype in options.dtypes:
            print(f"Timing {name} in {dtype}", file=sys.stderr)
            cases.append(contenders.measure(SHAPES[name], dtype, inputs))
    cases.sort(key=lambda case: case.dtype)
    report = summarize(cases)
    report.facts = {
        "Sley's kernels": cases[0].packing.kernels,
        "Weights rotated": f"at least {contenders.rotation_bytes >> 20} MiB a rank",
        "Fastest read": contenders.read.name,
    }
    return report

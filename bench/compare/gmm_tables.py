"""The tables of the grouped matmul's comparison, with Sley's targets."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from compare.gmm_problem import Packing, Shape
from compare.jobs import Task
from compare.plot import bars
from compare.report import MEAN, Report, Row, Table, Target
from compare.rounds import Samples, median, ratio

USUAL, EXPERT, ROOFLINE = "Over PyTorch + Gloo", "Over oneDNN + MPI", "Share of roofline"


@dataclass(frozen=True)
class Case:
    """One shape in one type. The keys are the contenders' roles."""

    shape: Shape
    dtype: str
    tasks: dict[str, Task]
    samples: dict[str, Samples]
    work: dict[str, float]  # operations in a call of "peak", and bytes in one of "read"

    @property
    def packing(self) -> Packing:
        return Packing.of(self.tasks["fused"])

    def over_fused(self, role: str) -> float:
        return ratio(self.samples[role], self.samples["fused"])

    def least_seconds(self, role: str) -> Samples:
        """The time that the limit "peak" or "read" allows the matmul, in each round."""
        weight_bytes = self.shape.weight_bytes * self.packing.share
        needed = self.shape.flops if role == "peak" else weight_bytes
        return {i: time * needed / self.work[role] for i, time in self.samples[role].items()}

    @property
    def binding_limit(self) -> str:
        return max(("peak", "read"), key=lambda role: median(self.least_seconds(role)))


def _times(case: Case) -> Row:
    columns = {
        "Sley fused": case.samples["fused"],
        "Matmul alone": case.samples["matmul"],
        "[K,N] in place": case.samples["kn"],
        "[N,K] in place": case.samples["nk"],
        "PyTorch + Gloo": case.samples["usual"],
        "oneDNN + MPI": case.samples["expert"],
        "oneDNN alone": case.samples["onednn"],
        "Roofline": case.least_seconds(case.binding_limit),
    }
    return {name: 1e3 * median(samples) for name, samples in columns.items()}


def _ratios(case: Case) -> Row:
    fused = case.samples["fused"]
    roofline = ratio(case.least_seconds(case.binding_limit), fused)
    fusion = ratio(fused, case.samples["matmul"])
    exempt = case.shape.name == "small"  # its allreduce outweighs its matmul
    return {
        "ms": 1e3 * median(fused),
        USUAL: Target(case.over_fused("usual")),
        EXPERT: Target(case.over_fused("expert"), at_least=0.97),
        ROOFLINE: Target(roofline, at_least=None if exempt else 0.8, percent=True),
        "Time / matmul alone": Target(fusion, at_most=None if exempt else 1.1),
        "[K,N] in place / packed": Target(case.over_fused("kn"), at_most=1.3),
        "[N,K] in place / packed": Target(case.over_fused("nk"), at_most=1.3),
    }


def _conditions(case: Case) -> Row:
    tasks = case.tasks
    return {
        "Sley's weights": f"{case.packing.format}, {case.packing.bits:.1f} bits",
        "oneDNN's form": f"{tasks['onednn'].name} ({tasks['onednn'].note})",
        "Allreduce": tasks["expert"].name.removeprefix("oneDNN, then "),
        "PyTorch's weights": tasks["usual"].note,
        "Peak of": tasks["peak"].name,
        "GFLOP/s a core": 1e-9 * case.work["peak"] / median(case.samples["peak"]),
        "Read GB/s a core": 1e-9 * case.work["read"] / median(case.samples["read"]),
        "Bound by": case.binding_limit,
        "Rounds": len(case.samples["fused"]),
        "PyTorch's rounds": len(case.samples["usual"]),
    }


def _means(cases: list[Case]) -> Row:
    def mean(role: str) -> float:
        return statistics.geometric_mean(case.over_fused(role) for case in cases)

    return {USUAL: Target(mean("usual"), at_least=3), EXPERT: Target(mean("expert"), at_least=1.15)}


def summarize(cases: list[Case]) -> Report:
    def by_case(title: str, cells: Callable[[Case], Row]) -> Table:
        rows = [{"Shape": case.shape.name, "Type": case.dtype, **cells(case)} for case in cases]
        return Table(title, rows)

    ratios = by_case("The fused grouped matmul, on 2 ranks with a core each", _ratios)
    ratios.rows.append({"Shape": MEAN} | _means(cases))
    means: list[Row] = [
        {"Type": dtype} | _means([case for case in cases if case.dtype == dtype])
        for dtype in sorted({case.dtype for case in cases})
    ]
    details = [
        Table("Geometric means", means),
        by_case("Milliseconds a call", _times),
        by_case("What the trials chose, and the limits", _conditions),
    ]
    samples = {f"{case.shape.name} {case.dtype}": case.samples for case in cases}
    return Report([ratios], samples, details=details, chart=bars(ratios, (USUAL, EXPERT, ROOFLINE)))

"""The shapes of the grouped matmul, their inputs, and the check of a result."""

import math
import operator
import random
from dataclasses import dataclass
from pathlib import Path

from compare import BenchError
from compare.jobs import Task

RANKS = 2
UNIT_ROUNDOFF = {"bf16": 2.0**-8, "fp16": 2.0**-11}
RANDOM_CHECKS = 192

# An input is a signed byte over this, so both 16-bit types hold it exactly.
SCALE = 128


@dataclass(frozen=True)
class Shape:
    name: str
    rows: tuple[int, ...]  # of each group
    k: int  # of a rank
    n: int

    @property
    def flops(self) -> int:
        return 2 * sum(self.rows) * self.k * self.n

    @property
    def weight_bytes(self) -> int:
        """Those that a rank must read: a group with no rows needs none."""
        return 2 * sum(map(bool, self.rows)) * self.k * self.n

    def words(self, dtype: str, rotation_bytes: int) -> list[object]:
        """The problem as a worker takes it, with enough copies of the weights."""
        return [dtype, math.ceil(rotation_bytes / self.weight_bytes), self.k, self.n, *self.rows]


SHAPES = {
    shape.name: shape
    for shape in (
        Shape("small", (256, 1024), 128, 256),
        Shape("dense-decode", (1,), 7168, 4096),
        Shape("moe-decode", (1, 2, 0, 1, 3, 1, 4, 1) * 4, 384, 2048),
        Shape("moe-batch", (16, 8, 24, 12, 20, 10, 30, 8) * 4, 384, 2048),
        Shape("moe-prefill", (96, 160, 128, 64, 192, 128, 112, 144), 704, 2048),
        Shape("dense-prefill", (1024,), 3072, 1408),
    )
}


@dataclass(frozen=True)
class Packing:
    """How Sley's worker holds a task's weights."""

    kernels: str
    format: str
    bits: float  # a weight

    @staticmethod
    def of(task: Task) -> "Packing":
        kernels, format, bits = task.note.split()
        return Packing(kernels, format, float(bits))

    @property
    def share(self) -> float:
        """Of the 16-bit weights' bytes, what it must read. Padding earns no allowance."""
        return min(self.bits / 16, 1)


class Inputs:
    """Seeded inputs, written to the files x0, w0, x1 and w1, and a sample of the exact result.

    The sample has the first and last element of each group, and others at random."""

    def __init__(self, shape: Shape, folder: Path) -> None:
        k, n = shape.k, shape.n
        generator = random.Random(shape.name)
        group_of_row = [group for group, rows in enumerate(shape.rows) for _ in range(rows)]
        self._indices = generator.sample(range(len(group_of_row) * n), RANDOM_CHECKS)
        for group in sorted(set(group_of_row)):
            first = group_of_row.index(group)
            self._indices += [first * n, (first + shape.rows[group]) * n - 1]

        self._partials: list[list[float]] = []
        for rank in range(RANKS):
            x = memoryview(generator.randbytes(len(group_of_row) * k)).cast("b")
            w = memoryview(generator.randbytes(len(shape.rows) * k * n)).cast("b")
            (folder / f"x{rank}").write_bytes(x)
            (folder / f"w{rank}").write_bytes(w)
            sums = []
            for row, column in (divmod(index, n) for index in self._indices):
                start = group_of_row[row] * k * n
                x_row, w_column = x[row * k : (row + 1) * k], w[start + column : start + k * n : n]
                sums.append(sum(map(operator.mul, x_row, w_column)) / SCALE**2)
            self._partials.append(sums)
        self._typical = math.sqrt(k) / 3  # the standard deviation of a partial sum

    def check(self, task: Task, dtype: str, *, local: bool) -> None:
        """Compare every rank's last result with the exact one. The tolerance lets a peer round
        each rank's partial sum to 16 bits, as well as the total."""
        for rank, values in enumerate(task.numbers("values", *self._indices)):
            partials = [self._partials[rank]] if local else self._partials
            for index, value, *terms in zip(self._indices, values, *partials, strict=True):
                tolerance = 2 * UNIT_ROUNDOFF[dtype] * (sum(map(abs, terms)) + self._typical)
                if not abs(value - sum(terms)) <= tolerance:
                    raise BenchError(
                        f"{task.name} is wrong in {dtype}: element {index} on rank {rank} "
                        f"is {value}, not {sum(terms)}"
                    )

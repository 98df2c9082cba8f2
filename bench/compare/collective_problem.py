"""A collective's inputs, and the check of its result. workers/collective_task.c is the other half.

A size is that of a rank's larger buffer, as in nccl-tests. The root is rank 0.
"""

import random
from dataclasses import dataclass

from compare import BenchError
from compare.jobs import Task

PERIOD = 1021
CHECKED_ELEMENTS = 200


@dataclass(frozen=True)
class Collective:
    src_blocks: bool = False  # the buffer has a block for each rank
    dst_blocks: bool = False
    reduces: bool = False
    to_root: bool = False
    from_neighbour: bool = False


COLLECTIVES = {
    "allreduce": Collective(reduces=True),
    "allreduce-in-place": Collective(reduces=True),
    "reduce": Collective(reduces=True, to_root=True),
    "broadcast": Collective(),
    "allgather": Collective(dst_blocks=True),
    "reduce-scatter": Collective(src_blocks=True, reduces=True),
    "alltoall": Collective(src_blocks=True, dst_blocks=True),
    "gather": Collective(dst_blocks=True, to_root=True),
    "scatter": Collective(src_blocks=True),
    "sendrecv": Collective(from_neighbour=True),
}


def _input(rank: int, index: int) -> int:
    return 1 + PERIOD * rank + index % PERIOD


@dataclass(frozen=True)
class Problem:
    name: str
    ranks: int
    size: int  # bytes

    @property
    def words(self) -> tuple[object, ...]:
        return self.name, self.ranks, self.size

    @property
    def _count(self) -> int:
        shape = COLLECTIVES[self.name]
        return self.size // 4 // (self.ranks if shape.src_blocks or shape.dst_blocks else 1)

    def _expected(self, rank: int, index: int) -> int:
        shape = COLLECTIVES[self.name]
        block, place = divmod(index, self._count)
        place += rank * self._count if shape.src_blocks else 0
        if shape.reduces:
            return sum(_input(source, place) for source in range(self.ranks))
        return _input((rank - 1) % self.ranks if shape.from_neighbour else block, place)

    def check(self, task: Task) -> None:
        shape = COLLECTIVES[self.name]
        length = self._count * (self.ranks if shape.dst_blocks else 1)
        indices = [0, length - 1, *random.Random(0).choices(range(length), k=CHECKED_ELEMENTS)]
        results = task.numbers("values", *indices)
        for rank, values in enumerate(results[:1] if shape.to_root else results):
            for index, value in zip(indices, values, strict=True):
                if value != self._expected(rank, index):
                    raise BenchError(
                        f"{task.name}'s {self.name} of {self.size} bytes gave rank {rank} {value}"
                        f" at element {index}, not {self._expected(rank, index)}"
                    )

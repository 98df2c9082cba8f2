"""Tensor and expert parallelism for PyTorch, over a process group whose back end is "sley".

Importing this registers the operators under `torch.ops.sley`, which `torch.compile` accepts.
"""

from sley.torch._functional import (
    allgather_matmul,
    allreduce_norm,
    barrier,
    grouped_matmul_allreduce,
    matmul_allreduce,
    matmul_allreduce_norm,
    matmul_reduce_scatter,
)
from sley.torch._linear import ColumnParallelLinear, RowParallelLinear
from sley.torch._moe import ExpertParallelMoE
from sley.torch._shard import shard
from sley.torch._weights import PackedWeights

__all__ = [
    "ColumnParallelLinear",
    "ExpertParallelMoE",
    "PackedWeights",
    "RowParallelLinear",
    "allgather_matmul",
    "allreduce_norm",
    "barrier",
    "grouped_matmul_allreduce",
    "matmul_allreduce",
    "matmul_allreduce_norm",
    "matmul_reduce_scatter",
    "shard",
]

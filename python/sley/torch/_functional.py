"""The fused operators as functions. `group` is by default the world.

Tensors are fp32, fp16 or bf16, and weights are [K, N]: pass `linear.weight.T`. Sums run in fp32 and
round once. Where a bias is added to a sum over ranks, all give the same, and it is added once.
A weight may also be a `PackedWeights`, and there are then no gradients.
"""

import torch.distributed as dist
from torch import Tensor

from sley.torch import _ops
from sley.torch._group import Group, name_of
from sley.torch._weights import Weight


def matmul_allreduce(
    x: Tensor, weight: Weight, bias: Tensor | None = None, *, group: Group = None
) -> Tensor:
    """The sum over ranks of x @ weight, plus bias, with the same bits on all. Has gradients."""
    return _ops.matmul_allreduce(x, weight, bias, name_of(group))


def matmul_reduce_scatter(
    x: Tensor, weight: Weight, bias: Tensor | None = None, *, group: Group = None
) -> Tensor:
    """This rank's rows of that sum, for x [M, K], cut as by `tensor_split`. Has gradients."""
    return _ops.matmul_reduce_scatter(x, weight, bias, name_of(group))


def allgather_matmul(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None = None,
    *,
    rows: int | None = None,
    group: Group = None,
) -> Tensor:
    """The rows of every rank's x, in rank order, @ weight, plus bias. Has gradients.

    If the ranks' x differ in length, as the parts of a `tensor_split` may, give the total `rows`.
    """
    total = x.shape[0] * dist.get_world_size(group) if rows is None else rows
    return _ops.allgather_matmul(x, weight, bias, total, name_of(group))[0]


def grouped_matmul_allreduce(
    x: Tensor, weight: Weight, rows: Tensor, bias: Tensor | None = None, *, group: Group = None
) -> Tensor:
    """`matmul_allreduce` for groups: the next `rows[g]` rows of x use `weight[g]` and `bias[g]`.

    Any rows that are left over are zero on the CPU, and undefined on a GPU.
    """
    return _ops.grouped_matmul_allreduce(x, weight, bias, rows, name_of(group))


def allreduce_norm(
    x: Tensor, residual: Tensor, scale: Tensor, eps: float = 1e-6, *, group: Group = None
) -> tuple[Tensor, Tensor]:
    """With h the sum over ranks of x, plus residual: rms_norm(h) * scale, and h."""
    return _ops.allreduce_norm(x, residual, scale, eps, name_of(group))


def matmul_allreduce_norm(
    x: Tensor,
    weight: Weight,
    residual: Tensor,
    scale: Tensor,
    eps: float = 1e-6,
    bias: Tensor | None = None,
    *,
    group: Group = None,
) -> tuple[Tensor, Tensor]:
    """The same, with h = `matmul_allreduce(x, weight, bias)` + residual."""
    return _ops.matmul_allreduce_norm(x, weight, bias, residual, scale, eps, name_of(group))


def barrier(x: Tensor, *, timeout: float | None = None, group: Group = None) -> Tensor:
    """A copy of x, once every rank has got here. Gradients pass through.

    Compiled, it stays after what makes x and before what uses the result, and it is kept even if
    nothing does.
    """
    return _ops.barrier(x, timeout, name_of(group))

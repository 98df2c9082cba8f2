"""The operators, with their shapes and gradients. _functional.py says what each computes.

Gradients are those of tensor parallelism: a tensor that is the same on all ranks counts once, and
each rank has the whole of its gradient.
"""

import math

import torch
from torch import Tensor

import sley
from sley import Collective
from sley.distributed import communicator
from sley.torch._group import place_in, stream_for
from sley.torch._operator import Operator
from sley.torch._weights import MatmulOperator, Weight

Gradients = tuple[Tensor | None, ...]


def like_rows(x: Tensor, features: int) -> Tensor:
    return x.new_empty(*x.shape[:-1], features)


def _matmul(
    y: Tensor,
    x: Tensor,
    weight: Weight,
    bias: Tensor | None,
    group: str,
    collective: Collective,
    norm: sley.Norm | None = None,
) -> Tensor:
    comm = communicator(group)
    if comm.rank != 0 and collective in (Collective.ALLREDUCE, Collective.REDUCE_SCATTER):
        bias = None
    sley.matmul(
        comm, y, x, weight, bias, collective=collective, norm=norm, stream=stream_for(comm, x)
    )
    return y


def _parameter_gradients(x: Tensor, bias: Tensor | None, dy: Tensor) -> Gradients:
    rows = math.prod(dy.shape[:-1])
    x, dy = x.reshape(rows, x.shape[-1]), dy.reshape(rows, dy.shape[-1])
    return x.T @ dy, None if bias is None else dy.sum(0, dtype=bias.dtype)


@MatmulOperator
def matmul_allreduce(x: Tensor, weight: Weight, bias: Tensor | None, group: str) -> Tensor:
    return _matmul(like_rows(x, weight.shape[-1]), x, weight, bias, group, Collective.ALLREDUCE)


@Operator
def column_matmul(x: Tensor, weight: Tensor, bias: Tensor | None, group: str) -> Tensor:
    """This rank's columns of the product of an x that all ranks have."""
    return _matmul(like_rows(x, weight.shape[-1]), x, weight, bias, group, Collective.LOCAL)


def _product_shape(x: Tensor, weight: Weight, bias: Tensor | None, group: str) -> Tensor:
    return like_rows(x, weight.shape[-1])


matmul_allreduce.shapes(_product_shape)
column_matmul.shapes(_product_shape)


@matmul_allreduce.gradients
def _(x: Tensor, weight: Tensor, bias: Tensor | None, group: str, dy: Tensor) -> Gradients:
    return column_matmul(dy, weight.T, None, group), *_parameter_gradients(x, bias, dy)


@column_matmul.gradients
def _(x: Tensor, weight: Tensor, bias: Tensor | None, group: str, dy: Tensor) -> Gradients:
    return matmul_allreduce(dy, weight.T, None, group), *_parameter_gradients(x, bias, dy)


@Operator
def gather_blocks(x: Tensor, dim: int, counts: list[int], group: str) -> Tensor:
    """Join the ranks' tensors along `dim`, in which rank r has `counts[r]`."""
    comm = communicator(group)
    before, after = x.shape[:dim], x.shape[dim:][1:]
    sizes = [count * math.prod(before) * math.prod(after) for count in counts]
    in_order = math.prod(before) == 1
    y = x.new_empty((*before, sum(counts), *after) if in_order else sum(sizes))
    comm.allgatherv(y, x.contiguous(), sizes, stream=stream_for(comm, x))
    if in_order:
        return y
    blocks = zip(y.split(sizes), counts, strict=True)
    return torch.cat([block.view(*before, count, *after) for block, count in blocks], dim)


@gather_blocks.shapes
def _(x: Tensor, dim: int, counts: list[int], group: str) -> Tensor:
    return x.new_empty((*x.shape[:dim], sum(counts), *x.shape[dim:][1:]))


@gather_blocks.gradients
def _(x: Tensor, dim: int, counts: list[int], group: str, dy: Tensor) -> Gradients:
    return (dy.split(counts, dim)[place_in(group).rank],)


def _own_rows(x: Tensor, weight: Weight, bias: Tensor | None, group: str) -> Tensor:
    place = place_in(group)
    rows = (x.shape[0] + place.size - 1 - place.rank) // place.size
    return x.new_empty((rows, weight.shape[-1]))


@MatmulOperator
def matmul_reduce_scatter(x: Tensor, weight: Weight, bias: Tensor | None, group: str) -> Tensor:
    y = _own_rows(x, weight, bias, group)
    return _matmul(y, x, weight, bias, group, Collective.REDUCE_SCATTER)


matmul_reduce_scatter.shapes(_own_rows)


def _all_rows(
    x: Tensor, weight: Weight, bias: Tensor | None, rows: int, group: str
) -> tuple[Tensor, Tensor]:
    return x.new_empty((rows, weight.shape[-1])), x.new_empty((rows, x.shape[-1]))


@MatmulOperator
def allgather_matmul(
    x: Tensor, weight: Weight, bias: Tensor | None, rows: int, group: str
) -> tuple[Tensor, Tensor]:
    """The product, and the gathered x."""
    comm = communicator(group)
    y, gathered = _all_rows(x, weight, bias, rows, group)
    stream = stream_for(comm, x)
    sley.matmul(
        comm, y, x, weight, bias, collective=Collective.ALLGATHER, gathered=gathered, stream=stream
    )
    return y, gathered


allgather_matmul.shapes(_all_rows)


@matmul_reduce_scatter.gradients
def _(x: Tensor, weight: Tensor, bias: Tensor | None, group: str, dy: Tensor) -> Gradients:
    dx, all_dy = allgather_matmul(dy, weight.T, None, x.shape[0], group)
    return dx, *_parameter_gradients(x, bias, all_dy)


@allgather_matmul.gradients
def _(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rows: int,
    group: str,
    dy: Tensor,
    dgathered: Tensor,
) -> Gradients:
    """x is gathered again rather than kept, which is the point of splitting its rows."""
    place = place_in(group)
    dx = matmul_reduce_scatter(dy, weight.T, None, group) + dgathered[place.share(rows)]
    return dx, *_parameter_gradients(gather_blocks(x, 0, place.counts(rows), group), bias, dy)


@MatmulOperator
def grouped_matmul_allreduce(
    x: Tensor, weight: Weight, bias: Tensor | None, rows: Tensor, group: str
) -> Tensor:
    comm = communicator(group)
    biases = bias if comm.rank == 0 else None
    y = like_rows(x, weight.shape[-1])
    sley.GroupedMatmul(comm, weight, biases).run(y, x, rows, stream=stream_for(comm, x))
    if not rows.is_cuda:
        y.flatten(0, -2)[int(rows.sum()) :] = 0
    return y


@grouped_matmul_allreduce.shapes
def _(x: Tensor, weight: Weight, bias: Tensor | None, rows: Tensor, group: str) -> Tensor:
    return like_rows(x, weight.shape[-1])


def _normed(residual: Tensor, scale: Tensor, eps: float) -> tuple[sley.Norm, Tensor]:
    total = residual.new_empty(residual.shape)
    return sley.Norm(scale, residual.contiguous(), total, eps), total


@Operator
def allreduce_norm(
    x: Tensor, residual: Tensor, scale: Tensor, eps: float, group: str
) -> tuple[Tensor, Tensor]:
    comm = communicator(group)
    y = x.new_empty(x.shape)
    norm, total = _normed(residual, scale, eps)
    sley.allreduce_norm(comm, y, x.contiguous(), norm, stream=stream_for(comm, x))
    return y, total


@allreduce_norm.shapes
def _(x: Tensor, residual: Tensor, scale: Tensor, eps: float, group: str) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), residual.new_empty(residual.shape)


@MatmulOperator
def matmul_allreduce_norm(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None,
    residual: Tensor,
    scale: Tensor,
    eps: float,
    group: str,
) -> tuple[Tensor, Tensor]:
    norm, total = _normed(residual, scale, eps)
    y = like_rows(x, weight.shape[-1])
    return _matmul(y, x, weight, bias, group, Collective.ALLREDUCE, norm), total


@matmul_allreduce_norm.shapes
def _(
    x: Tensor,
    weight: Weight,
    bias: Tensor | None,
    residual: Tensor,
    scale: Tensor,
    eps: float,
    group: str,
) -> tuple[Tensor, Tensor]:
    return like_rows(x, weight.shape[-1]), residual.new_empty(residual.shape)


@Operator
def barrier(x: Tensor, timeout: float | None, group: str) -> Tensor:
    """An operator may not return its own input, so this copies it."""
    comm = communicator(group)
    comm.barrier(timeout=timeout, stream=stream_for(comm, x))
    return x.clone()


@barrier.shapes
def _(x: Tensor, timeout: float | None, group: str) -> Tensor:
    return torch.empty_like(x)


@barrier.gradients
def _(x: Tensor, timeout: float | None, group: str, dy: Tensor) -> Gradients:
    return (dy,)

"""PyTorch's collectives as blocking calls on a communicator, for tensors of any layout and type."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import sley
from sley.distributed._tensors import (
    NATIVE_TYPES,
    apart,
    joined,
    native,
    native_counts,
    packed,
    room_for,
    sizes,
    store,
    store_each,
)

Reduction: TypeAlias = Any  # a ReduceOp, most of which PyTorch's stubs leave out

# By hash, which is much the quickest thing to ask a ReduceOp for.
OPS = {
    hash(ReduceOp(theirs)): ours
    for theirs, ours in [
        (ReduceOp.SUM, sley.Op.SUM),
        (ReduceOp.AVG, sley.Op.AVG),
        (ReduceOp.PRODUCT, sley.Op.PROD),
        (ReduceOp.MIN, sley.Op.MIN),
        (ReduceOp.MAX, sley.Op.MAX),
        (ReduceOp.BAND, sley.Op.BAND),
        (ReduceOp.BOR, sley.Op.BOR),
        (ReduceOp.BXOR, sley.Op.BXOR),
    ]
}


class Collectives:
    """The calls of one communicator on one stream. Arguments are in PyTorch's order."""

    def __init__(self, comm: sley.Communicator, stream: sley.Stream | None = None) -> None:
        self._comm, self._stream = comm, stream
        self._rank, self._size = comm.rank, comm.size

    def refuse(self, reason: str) -> NoReturn:
        """Peers that made the call fail with the reason, instead of waiting for this rank."""
        self._comm.refuse(reason, stream=self._stream)
        raise ValueError(f"sley: {reason}")

    def _check(self, first: Tensor, *others: Tensor) -> None:
        for tensor in (first, *others):
            if tensor.layout is not torch.strided:
                self.refuse(f"this collective takes dense tensors, not {tensor.layout}")
            if tensor.dtype is not first.dtype or tensor.device != first.device:
                self.refuse(
                    f"the tensors must be alike, but one is {first.dtype} on {first.device} and "
                    f"another {tensor.dtype} on {tensor.device}"
                )

    def _check_list(self, tensors: Sequence[Tensor], like: Tensor) -> None:
        if len(tensors) != self._size:
            self.refuse(f"a list has {len(tensors)} tensors, for {self._size} ranks")
        self._check(like, *tensors)

    def _check_size(self, tensor: Tensor, count: int, name: str) -> None:
        if tensor.numel() != count:
            self.refuse(f"{name} has {tensor.numel()} elements, and should have {count}")

    @contextlib.contextmanager
    def _op(self, op: Reduction, tensor: Tensor) -> Iterator[int]:
        builtin = OPS.get(hash(op))
        linear = builtin in (sley.Op.SUM, sley.Op.AVG, None)
        if tensor.dtype not in NATIVE_TYPES and not (tensor.is_complex() and linear):
            self.refuse(f"cannot reduce {tensor.dtype} with {op.op}")
        if builtin is not None:
            yield builtin
            return
        if op != ReduceOp.PREMUL_SUM:
            self.refuse(f"there is no reduction {op.op}")
        _, factor = op.__getstate__()  # the one way to read it before PyTorch 2.14
        made = self._comm.create_premul_sum(float(factor))
        try:
            yield made
        finally:
            self._comm.destroy_op(made)

    def allreduce(self, tensor: Tensor, op: Reduction) -> None:
        if tensor.is_sparse:
            self._allreduce_sparse(tensor, op)
            return
        self._check(tensor)
        data = packed(tensor)
        with self._op(op, tensor) as code:
            self._comm.allreduce(native(data), op=code, stream=self._stream)
        store(tensor, data)

    def _allreduce_sparse(self, tensor: Tensor, op: Reduction) -> None:
        """Every rank adds up all ranks' entries, in the same order."""
        if op != ReduceOp.SUM:
            self.refuse(f"sparse tensors can only be summed, not reduced with {op.op}")
        mine = tensor.detach().coalesce()
        indices, values = mine.indices().t(), mine.values()
        outline = indices.new_tensor([len(values), mine.sparse_dim(), *mine.shape])
        outlines = outline.new_empty(self._size, len(outline))
        self.all_gather_single(outlines, outline)
        if not (outlines[:, 1:] == outline[1:]).all():
            raise ValueError("sley: the ranks' sparse tensors differ in their dimensions")
        counts = outlines[:, 0].tolist()
        indices, values = self._gather_rows(indices, counts), self._gather_rows(values, counts)
        total = torch.sparse_coo_tensor(indices.t(), values, mine.shape, check_invariants=False)
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(total.coalesce())

    def _gather_rows(self, rows: Tensor, counts: list[int]) -> Tensor:
        result = rows.new_empty(sum(counts), *rows.shape[1:])
        self._gather_blocks(result, rows, [count * math.prod(rows.shape[1:]) for count in counts])
        return result

    def reduce(self, tensor: Tensor, op: Reduction, root: int) -> None:
        self._check(tensor)
        data = packed(tensor)
        with self._op(op, tensor) as code:
            self._comm.reduce(native(data), root=root, op=code, stream=self._stream)
        if self._rank == root:
            store(tensor, data)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self._check(tensor)
        data = packed(tensor) if self._rank == root else room_for(tensor)
        self._comm.broadcast(native(data), root=root, stream=self._stream)
        if self._rank != root:
            store(tensor, data)

    def all_gather_single(self, output: Tensor, input: Tensor) -> None:
        self._check(output, input)
        self._check_size(output, self._size * input.numel(), "the output")
        result = room_for(output)
        source = apart(packed(input), result, in_place=-self._rank * input.nbytes)
        self._comm.allgather(native(result), native(source), stream=self._stream)
        store(output, result)

    def _gather_blocks(self, result: Tensor, input: Tensor, counts: list[int]) -> None:
        arrays = native(result), native(packed(input))
        if len(set(counts)) == 1:
            self._comm.allgather(*arrays, stream=self._stream)
        else:
            self._comm.allgatherv(*arrays, native_counts(counts, input), stream=self._stream)

    def allgather(self, outputs: list[Tensor], input: Tensor) -> None:
        self._check_list(outputs, input)
        self._check_size(outputs[self._rank], input.numel(), "the rank's own output")
        result = input.new_empty(sum(sizes(outputs)))
        self._gather_blocks(result, input, sizes(outputs))
        store_each(outputs, result)

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor]) -> None:
        """`outputs[r]` gets the inputs of rank r."""
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            self.refuse(f"each list of outputs must have {len(inputs)} tensors, like the inputs")
        for index, input in enumerate(inputs):
            self.allgather([of_rank[index] for of_rank in outputs], input)

    def gather_single(self, output: Tensor, input: Tensor, root: int) -> None:
        self._check(input)
        if self._rank != root:
            self._comm.gather(None, native(packed(input)), root=root, stream=self._stream)
            return
        self._check(output, input)
        self._check_size(output, self._size * input.numel(), "the output")
        result = room_for(output)
        source = apart(packed(input), result, in_place=-root * input.nbytes)
        self._comm.gather(native(result), native(source), root=root, stream=self._stream)
        store(output, result)

    def _check_blocks(self, blocks: list[Tensor], like: Tensor) -> None:
        self._check_list(blocks, like)
        for block in blocks:
            self._check_size(block, like.numel(), "a tensor of the list")

    def gather(self, outputs: list[Tensor], input: Tensor, root: int) -> None:
        if self._rank != root:
            self.gather_single(input, input, root)
            return
        self._check_blocks(outputs, input)
        result = input.new_empty(self._size * input.numel())
        self.gather_single(result, input, root)
        store_each(outputs, result)

    def scatter(self, output: Tensor, inputs: list[Tensor], root: int) -> None:
        self._check(output)
        source = None
        if self._rank == root:
            self._check_blocks(inputs, output)
            source = native(joined(inputs))
        result = room_for(output)
        self._comm.scatter(native(result), source, root=root, stream=self._stream)
        store(output, result)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, op: Reduction) -> None:
        self._check(output, input)
        self._check_size(input, self._size * output.numel(), "the input")
        result = room_for(output)
        source = apart(packed(input), result, in_place=self._rank * output.nbytes)
        with self._op(op, output) as code:
            self._comm.reduce_scatter(native(result), native(source), op=code, stream=self._stream)
        store(output, result)

    def reduce_scatter(self, output: Tensor, inputs: list[Tensor], op: Reduction) -> None:
        self._check_list(inputs, output)
        self._check_size(inputs[self._rank], output.numel(), "the rank's own input")
        if len(set(sizes(inputs))) == 1:
            self.reduce_scatter_single(output, joined(inputs), op)
            return
        result, counts = room_for(output), native_counts(sizes(inputs), output)
        with self._op(op, output) as code:
            self._comm.reduce_scatterv(
                native(result), native(joined(inputs)), counts, op=code, stream=self._stream
            )
        store(output, result)

    def _split(self, tensor: Tensor, rows: list[int], name: str) -> list[int]:
        """The elements for each rank, given their rows; no rows mean equal shares."""
        length = tensor.shape[0] if tensor.ndim else 1
        if not rows and length % self._size:
            self.refuse(f"the {length} rows of {name} do not divide among {self._size} ranks")
        rows = rows or [length // self._size] * self._size
        if len(rows) != self._size or min(rows) < 0 or sum(rows) != length:
            self.refuse(f"{rows} does not split the {length} rows of {name} {self._size} ways")
        return [count * math.prod(tensor.shape[1:]) for count in rows]

    def _exchange(self, result: Tensor, taken: list[int], source: Tensor, given: list[int]) -> None:
        self._comm.alltoallv(
            native(result),
            native_counts(taken, result),
            native(source),
            native_counts(given, source),
            stream=self._stream,
        )

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int]
    ) -> None:
        self._check(output, input)
        taken = self._split(output, output_rows, "the output")
        given = self._split(input, input_rows, "the input")
        result = room_for(output)
        self._exchange(result, taken, apart(packed(input), result), given)
        store(output, result)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor]) -> None:
        like = [*outputs, *inputs][0]
        self._check_list(outputs, like)
        self._check_list(inputs, like)
        result = like.new_empty(sum(sizes(outputs)))
        self._exchange(result, sizes(outputs), joined(inputs), sizes(inputs))
        store_each(outputs, result)

    def barrier(self) -> None:
        self._comm.barrier(stream=self._stream)

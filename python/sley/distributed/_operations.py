"""The methods that PyTorch calls on a back end, and on which thread and stream each runs."""

import functools
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

import sley
from sley import _core
from sley.distributed._collectives import OPS, Collectives, Reduction
from sley.distributed._eager import eager
from sley.distributed._messages import Messages
from sley.distributed._queue import Queue
from sley.distributed._tensors import NATIVE_TYPES, is_packed
from sley.distributed._work import (
    NO_TIMEOUT,
    BackendError,
    Batch,
    DeviceWork,
    Work,
    explain,
    issued,
)

_Item = TypeVar("_Item")
_Job = Callable[[Collectives], None]


@eager
class Operations:
    """A blocking collective runs on the caller's thread, and returns None as NCCL's do."""

    def adopt(self, comm: sley.Communicator, members: Sequence[int]) -> None:
        self._comm, self._members = comm, members
        self._explain = functools.partial(explain, members=members)
        self._on_host = Collectives(comm)
        self._queue = Queue(comm)
        self._messages = Messages(comm, self._explain)
        self._batch: list[Work] | None = None
        self._stop_queue = weakref.finalize(self, self._queue.close)

    def settled_communicator(self) -> sley.Communicator:
        self._queue.settle()
        return self._comm

    def getBackendName(self) -> str:
        return "sley"

    def set_timeout(self, timeout: timedelta) -> None:
        self._queue.run(self._comm.set_timeout, timeout.total_seconds())

    def abort(self) -> None:
        self._comm.abort()

    def shutdown(self) -> None:
        self._queue.settle()
        self._stop_queue()
        self._messages.sweep()
        self._comm.close()

    def _perform(self, job: _Job, timeout: timedelta, device: torch.device | None) -> None:
        usual = self._comm.info().timeout if timeout > NO_TIMEOUT else None
        try:
            if usual:
                self._comm.set_timeout(timeout.total_seconds())
            job(self._on_device(device) if device else self._on_host)
        except sley.Error as error:
            raise self._explain(error) from error
        finally:
            if usual:
                self._comm.set_timeout(usual)

    def _on_device(self, device: torch.device) -> Collectives:
        if self._comm.cuda_device is None:
            self._comm.attach_cuda(device.index)
        current = torch.cuda.current_stream(device).cuda_stream
        return Collectives(self._comm, sley.Stream.wrap_cuda(current, device.index))

    def _issue(
        self, opts: Any, like: Sequence[Tensor], outputs: list[Tensor], job: _Job
    ) -> Work | None:
        """Work on a GPU goes to the current stream at once, so the host's queue never holds it."""
        device = like[0].device if like and like[0].is_cuda else None
        if opts.asyncOp and not device:
            perform = functools.partial(self._perform, job, opts.timeout, None)
            return self._note(self._queue.submit(outputs, perform))
        self._queue.run(self._perform, job, opts.timeout, device)
        return self._note(DeviceWork(outputs, device)) if device and opts.asyncOp else None

    def _note(self, work: Work) -> Work:
        if self._batch is not None:
            self._batch.append(work)
        issued.latest = weakref.ref(work)
        return work

    def start_coalescing(self, *_: object) -> None:
        self._batch = []

    def end_coalescing(self, *_: object) -> Work:
        works, self._batch = self._batch or [], None
        return self._note(Batch(works))

    def _one(self, items: Sequence[_Item]) -> _Item:
        if len(items) != 1:
            self._queue.run(self._on_host.refuse, f"a rank gives one tensor, not {len(items)}")
        return items[0]

    def allreduce_if_plain(self, tensors: list[Tensor], opts: c10d.AllreduceOptions) -> bool:
        """The call whose latency counts most, without the general path. False if it needs that."""
        if len(tensors) != 1 or opts.asyncOp or not _is_plain(tensors[0]):
            return False
        code = OPS.get(hash(opts.reduceOp))
        if code is None or opts.timeout > NO_TIMEOUT:
            return False
        try:
            self._queue.run(_core.allreduce, self._comm._handle, None, tensors[0], None, code)
        except sley.Error as error:
            raise self._explain(error) from error
        return True

    def allreduce(self, tensors: list[Tensor], opts: c10d.AllreduceOptions) -> Work | None:
        if self.allreduce_if_plain(tensors, opts):
            return None
        return self.allreduce_coalesced([self._one(tensors)], opts)

    allreduce_sparse = allreduce

    def allreduce_coalesced(
        self, tensors: list[Tensor], opts: c10d.AllreduceOptions
    ) -> Work | None:
        return self._each(Collectives.allreduce, opts, [tensors], _own(opts.reduceOp))

    def _each(
        self, call: Callable[..., None], opts: Any, columns: list[list[Tensor]], *rest: object
    ) -> Work | None:
        """Issue `call` for the i-th tensors of the `columns`, for each i. Outputs come first."""

        def job(on: Collectives) -> None:
            if len({len(column) for column in columns}) > 1:
                on.refuse(f"there are {len(columns[0])} outputs for {len(columns[1])} inputs")
            for tensors in zip(*columns, strict=True):
                call(on, *tensors, *rest)

        return self._issue(opts, columns[0], columns[0], job)

    def reduce(self, tensors: list[Tensor], opts: c10d.ReduceOptions) -> Work | None:
        rest = _own(opts.reduceOp), opts.rootRank
        return self._each(Collectives.reduce, opts, [[self._one(tensors)]], *rest)

    def broadcast(self, tensors: list[Tensor], opts: c10d.BroadcastOptions) -> Work | None:
        return self._each(Collectives.broadcast, opts, [[self._one(tensors)]], opts.rootRank)

    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.AllgatherOptions
    ) -> Work | None:
        blocks, input = self._one(outputs), self._one(inputs)
        return self._issue(opts, inputs, blocks, lambda on: on.allgather(blocks, input))

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.AllgatherOptions
    ) -> Work | None:
        every = [output for of_rank in outputs for output in of_rank]
        return self._issue(opts, inputs, every, lambda on: on.allgather_coalesced(outputs, inputs))

    def all_gather_single(
        self, output: Tensor, input: Tensor, opts: c10d.AllgatherOptions
    ) -> Work | None:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.AllgatherOptions
    ) -> Work | None:
        return self._each(Collectives.all_gather_single, opts, [outputs, inputs])

    def gather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.GatherOptions
    ) -> Work | None:
        blocks, input, root = self._one(outputs or [[]]), self._one(inputs), opts.rootRank
        return self._issue(opts, inputs, blocks, lambda on: on.gather(blocks, input, root))

    def gather_single(self, output: Tensor, input: Tensor, opts: c10d.GatherOptions) -> Work | None:
        return self._each(Collectives.gather_single, opts, [[output], [input]], opts.rootRank)

    def scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: c10d.ScatterOptions
    ) -> Work | None:
        rest = self._one(inputs or [[]]), opts.rootRank
        return self._each(Collectives.scatter, opts, [[self._one(outputs)]], *rest)

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: c10d.ReduceScatterOptions
    ) -> Work | None:
        rest = self._one(inputs), _own(opts.reduceOp)
        return self._each(Collectives.reduce_scatter, opts, [[self._one(outputs)]], *rest)

    def reduce_scatter_single(
        self, output: Tensor, input: Tensor, opts: c10d.ReduceScatterOptions
    ) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.ReduceScatterOptions
    ) -> Work | None:
        op = _own(opts.reduceOp)
        return self._each(Collectives.reduce_scatter_single, opts, [outputs, inputs], op)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: c10d.AllToAllOptions,
    ) -> Work | None:
        rest = output_rows, input_rows
        return self._each(Collectives.all_to_all_single, opts, [[output], [input]], *rest)

    def alltoall(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.AllToAllOptions
    ) -> Work | None:
        return self._issue(opts, outputs, outputs, lambda on: on.alltoall(outputs, inputs))

    def barrier(self, opts: c10d.BarrierOptions) -> Work | None:
        self._await_device()
        return self._issue(opts, [], [], Collectives.barrier)

    def _await_device(self) -> None:
        """A barrier comes after earlier collectives, which the host may only have launched."""
        if self._comm.cuda_device is not None:
            torch.cuda.synchronize(self._comm.cuda_device)

    def monitored_barrier(self, opts: c10d.BarrierOptions, wait_all_ranks: bool = False) -> None:
        """Every rank hears of all that did not come. The group stays usable."""
        seconds = opts.timeout.total_seconds()
        meet = functools.partial(
            self._comm.barrier_among, timeout=max(seconds, 1e-6) if seconds >= 0 else None
        )
        try:
            self._queue.run(meet, range(self._comm.size))
        except sley.Error as error:
            ranks = f"Rank{'s' * (len(error.ranks) != 1)} {', '.join(map(str, error.ranks))}"
            text = f"{ranks} failed to pass monitoredBarrier; {self._explain(error)}"
            raise BackendError(text, error.ranks) from error

    def _post(
        self, post: Callable[..., Work], tensors: list[Tensor], peer: int | None, tag: int
    ) -> Work:
        if len(tensors) != 1:
            raise ValueError(f"sley: a message is one tensor, not {len(tensors)}")
        try:
            return self._note(post(tensors[0], peer, tag))
        except sley.Error as error:
            raise self._explain(error) from error

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        return self._post(self._messages.send, tensors, peer, tag)

    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        return self._post(self._messages.receive, tensors, peer, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self._post(self._messages.receive, tensors, None, tag)


def find_backend(group: c10d.ProcessGroup) -> Operations | None:
    if isinstance(group, Operations):
        return group
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL
        if isinstance(backend, Operations):
            return backend
    return None


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) is Tensor
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and tensor.dtype in NATIVE_TYPES
        and is_packed(tensor)
    )


def _own(op: Reduction) -> Reduction:
    """The caller may change its options, of which `op` is a view, once the call has returned."""
    return op.__copy__()

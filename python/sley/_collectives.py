"""The operations of a communicator."""

import array
from collections.abc import Collection, Sequence

from sley import _core
from sley._post import Post
from sley._stream import Closing, Stream, handle_of
from sley._types import Array, Op


class Collectives(Closing):
    """As in C, what is written comes first. Arrays are C-contiguous; only their sizes matter.

    With a stream, or in a group, a call queues its work and returns. A collective that is refused
    for a bad argument still counts as a call, so the peers that made it get `PeerError`.
    """

    def allreduce(
        self,
        dst: Array,
        src: "Array | None" = None,
        *,
        op: int = Op.SUM,
        stream: Stream | None = None,
    ) -> None:
        """Combine every rank's `src` into `dst`, with the same bits on all. No `src`: in place."""
        _core.allreduce(self._handle, handle_of(stream), dst, src, op)

    def reduce(
        self,
        dst: "Array | None",
        src: "Array | None" = None,
        *,
        root: int,
        op: int = Op.SUM,
        stream: Stream | None = None,
    ) -> None:
        """The same, with the result on `root` alone. The other ranks' `dst` may be None."""
        _core.reduce(self._handle, handle_of(stream), dst, src, op, root)

    def broadcast(
        self, dst: Array, src: "Array | None" = None, *, root: int, stream: Stream | None = None
    ) -> None:
        """Copy the `src` of `root`, or else its `dst`, to every rank's `dst`."""
        _core.broadcast(self._handle, handle_of(stream), dst, src, root)

    def allgather(self, dst: Array, src: Array, *, stream: Stream | None = None) -> None:
        """Block r of `dst` becomes the `src` of rank r."""
        _core.allgather(self._handle, handle_of(stream), dst, src)

    def allgatherv(
        self,
        dst: Array,
        src: Array,
        counts: Sequence[int],
        *,
        offsets: Sequence[int] | None = None,
        stream: Stream | None = None,
    ) -> None:
        """The same, where rank r gives `counts[r]` elements. No `offsets`: blocks are packed."""
        _core.allgatherv(self._handle, handle_of(stream), dst, counts, offsets, src)

    def reduce_scatter(
        self, dst: Array, src: Array, *, op: int = Op.SUM, stream: Stream | None = None
    ) -> None:
        """The `dst` of rank r becomes the reduction of block r of every rank's `src`."""
        _core.reduce_scatter(self._handle, handle_of(stream), dst, src, op)

    def reduce_scatterv(
        self,
        dst: Array,
        src: Array,
        counts: Sequence[int],
        *,
        offsets: Sequence[int] | None = None,
        op: int = Op.SUM,
        stream: Stream | None = None,
    ) -> None:
        """The same, where rank r gets `counts[r]` elements."""
        _core.reduce_scatterv(self._handle, handle_of(stream), src, counts, offsets, dst, op)

    def alltoall(
        self, dst: Array, src: "Array | None" = None, *, stream: Stream | None = None
    ) -> None:
        """Block r of the `dst` of rank q becomes block q of the `src` of rank r."""
        _core.alltoall(self._handle, handle_of(stream), dst, src)

    def alltoallv(
        self,
        dst: Array,
        dst_counts: Sequence[int],
        src: Array,
        src_counts: Sequence[int],
        *,
        dst_offsets: Sequence[int] | None = None,
        src_offsets: Sequence[int] | None = None,
        stream: Stream | None = None,
    ) -> None:
        """The same, where `src_counts[q]` on rank r equals `dst_counts[r]` on rank q."""
        written, read = (dst, dst_counts, dst_offsets), (src, src_counts, src_offsets)
        _core.alltoallv(self._handle, handle_of(stream), *written, *read)

    def gather(
        self, dst: "Array | None", src: Array, *, root: int, stream: Stream | None = None
    ) -> None:
        """`allgather` to `root` alone. The other ranks' `dst` may be None."""
        _core.gather(self._handle, handle_of(stream), src, dst, root)

    def scatter(
        self, dst: Array, src: "Array | None", *, root: int, stream: Stream | None = None
    ) -> None:
        """The `dst` of rank r becomes block r of the `src` of `root`; the others' may be None."""
        _core.scatter(self._handle, handle_of(stream), dst, src, root)

    def barrier(self, *, timeout: float | None = None, stream: Stream | None = None) -> None:
        """Wait for every rank. `TimedOutError` lists those that did not arrive."""
        _core.barrier(self._handle, handle_of(stream), timeout)

    def barrier_among(
        self,
        members: Collection[int],
        *,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> None:
        """A barrier that only `members` call. It works after a failure, and causes none."""
        _core.barrier_among(self._handle, handle_of(stream), members, timeout)

    def refuse(self, reason: str, *, stream: Stream | None = None) -> None:
        """Take no part in the next collective; peers that call it get `PeerError` with `reason`."""
        _core.refuse(self._handle, handle_of(stream), reason)

    def send(self, src: Array, peer: int, tag: int = 0, *, stream: Stream | None = None) -> None:
        """A long message waits for its receive: to have several under way, use `sley.group`."""
        _core.send(self._handle, handle_of(stream), src, peer, tag)

    def recv(self, dst: Array, peer: int, tag: int = 0, *, stream: Stream | None = None) -> None:
        """Take the oldest message from `peer` with `tag`, which has the size and type of `dst`."""
        _core.recv(self._handle, handle_of(stream), dst, peer, tag)

    def recv_any(
        self,
        dst: Array,
        sender: "Array | None" = None,
        tag: int = 0,
        *,
        stream: Stream | None = None,
    ) -> None:
        """Receive from whichever rank sends `tag`. `sender`, one int32, gets that rank."""
        _core.recv_any(self._handle, handle_of(stream), dst, sender, tag)

    def post_send(self, src: Array, peer: int, tag: int = 0) -> Post:
        """Start a send outside the call order: it waits for no operation, and holds none up."""
        return Post(_core.post_send(self._handle, src, peer, tag))

    def post_recv(self, dst: Array, peer: int | None, tag: int = 0) -> Post:
        """The same for a receive; with no `peer`, from any rank."""
        return Post(_core.post_recv(self._handle, dst, peer, tag))

    def create_premul_sum(self, scalar: "float | Array") -> int:
        """An `op` that sums each rank's input times its own scalar.

        A number serves every floating type; for an integer type, pass an array of one element.
        """
        cell = array.array("d", [scalar]) if isinstance(scalar, int | float) else scalar
        return _core.op_create_premul_sum(self._handle, cell)

    def destroy_op(self, op: int) -> None:
        _core.op_destroy(self._handle, op)

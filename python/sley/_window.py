"""Windows: memory that all ranks allocate together, and that each can reach on every other."""

import enum
from collections.abc import Sequence
from typing import cast

from sley import _core
from sley._comm import Communicator
from sley._stream import Stream, handle_of
from sley._types import Array


class Compare(enum.IntEnum):
    """The signal is on the left: GE holds when it is at least the value."""

    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


class Window:
    """Remote memory is named by an array in this rank's own copy, and a peer.

    The same place in that peer's copy is meant. Arrays may have any strides. Transfers are not
    collectives, and any threads may make them at once. A signal is an int64 array of one element;
    it lands after all that its sender had put to that peer.
    """

    def __init__(self, comm: Communicator, nbytes: int) -> None:
        """A collective: give every rank a zeroed copy of `nbytes`."""
        self._handle = _core.window_create(comm._handle, nbytes)
        self.nbytes = nbytes
        self._rank = comm.rank

    def memory(self) -> _core.View:
        """This rank's copy, for `numpy.frombuffer`, `torch.frombuffer` or `memoryview`.

        Arrays over it keep the window and its communicator alive, even past `close`.
        """
        return cast(_core.View, self.peer_memory(self._rank))

    def peer_memory(self, rank: int) -> _core.View | None:
        """The copy of `rank`, or None if only transfers can reach it."""
        return _core.window_memory(self._handle, rank)

    def free(self) -> None:
        """A collective; without it, a window goes with its communicator.

        Raises `BufferError`, and takes no part, while arrays over the window are left.
        """
        _core.window_destroy(self._handle)

    def get(self, dst: Array, src: Array, peer: int, *, stream: Stream | None = None) -> None:
        """Copy the `src` of `peer` into `dst`."""
        _core.get(self._handle, handle_of(stream), dst, src, peer)

    def put(self, dst: Array, src: Array, peer: int, *, stream: Stream | None = None) -> None:
        """Copy `src` into the `dst` of `peer`. Puts land later, and in any order."""
        _core.put(self._handle, handle_of(stream), dst, src, peer)

    def put_add(self, dst: Array, src: Array, peer: int, *, stream: Stream | None = None) -> None:
        """A put that adds, atomically towards other such puts."""
        _core.put_add(self._handle, handle_of(stream), dst, src, peer)

    def fence(self, *, stream: Stream | None = None) -> None:
        """At each peer, this rank's earlier puts land before its later ones."""
        _core.fence(self._handle, handle_of(stream))

    def flush(self, *, stream: Stream | None = None) -> None:
        """Wait until this rank's earlier puts and signals have landed."""
        _core.flush(self._handle, handle_of(stream))

    def signal(
        self,
        signal: Array,
        value: int,
        peer: int,
        *,
        add: bool = False,
        stream: Stream | None = None,
    ) -> None:
        """Set the `signal` of `peer` to `value`, or add that to it, and wake its waiters."""
        _core.put_signal(self._handle, handle_of(stream), None, None, signal, add, value, peer)

    def put_signal(
        self,
        dst: Array,
        src: Array,
        signal: Array,
        value: int,
        peer: int,
        *,
        add: bool = False,
        stream: Stream | None = None,
    ) -> None:
        """`put`, and then `signal`."""
        _core.put_signal(self._handle, handle_of(stream), dst, src, signal, add, value, peer)

    def read(self, signal: Array) -> int:
        return _core.signal_read(self._handle, signal)

    def wait(
        self,
        signals: Array,
        value: int,
        compare: Compare = Compare.GE,
        *,
        senders: Sequence[int] | None = None,
        timeout: float | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Wait until each of this rank's `signals` compares so with `value`.

        `senders` has the rank that is expected to send each, which an error blames. After
        `TimedOutError` nothing else has failed.
        """
        _core.signal_wait_all(
            self._handle, handle_of(stream), signals, compare, value, senders, timeout
        )

    def test(
        self,
        signals: Array,
        value: int,
        compare: Compare = Compare.GE,
        *,
        senders: Sequence[int] | None = None,
    ) -> bool:
        """The same, without waiting."""
        return _core.signal_test_all(self._handle, signals, compare, value, senders)

    def wait_any(
        self,
        signals: Array,
        value: int,
        compare: Compare = Compare.GE,
        *,
        senders: Sequence[int] | None = None,
        timeout: float | None = None,
    ) -> int:
        """The index of a signal that compares so. A sender of -2 leaves its signal out."""
        return _core.signal_wait_any(self._handle, signals, compare, value, senders, timeout)

"""Streams, events and groups."""

import atexit
import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Self

from sley import _core
from sley._errors import Error

_EXIT_GRACE_SECONDS = 5.0


class Closing:
    """Wraps a handle of the library, which `close`, or else the garbage collector, frees."""

    _handle: _core.Handle

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream(Closing):
    """An ordered queue of work, with a thread that runs it. Closing it lets the work end first.

    Queued work keeps its arrays alive. When work fails, the work behind it is cancelled until
    `wait` or `test` has raised that failure.
    """

    def __init__(self, *, queue_bytes: int = 0) -> None:
        self._handle = _core.stream_create(queue_bytes)
        _streams.add(self)

    @classmethod
    def wrap_cuda(cls, cuda_stream: int, device: int) -> Self:
        """Stand for a cudaStream_t of `device`. This is cheap, and closing it waits for nothing.

        It takes no callbacks or events, and keeps no array alive: free them in stream order.
        """
        stream = cls.__new__(cls)
        stream._handle = _core.stream_wrap_cuda(cuda_stream, device)
        return stream

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the work queued so far. False means that the timeout came first."""
        return _core.stream_wait(self._handle, timeout)

    def test(self) -> bool:
        """The same, without waiting."""
        return _core.stream_test(self._handle)

    def call(self, callback: Callable[[bool], object]) -> None:
        """Call `callback(cancelled)` in stream order, on any thread. Raising fails the stream.

        It must not wait for this stream, call a communicator without a stream, or close one that
        has later work on this stream.
        """
        _core.stream_call(self._handle, callback)

    def record(self) -> "Event":
        """A new event at the end of the work queued so far."""
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        """Hold back later work until the event is reached."""
        _core.stream_wait_event(self._handle, event._handle)


class Event:
    """A place in a stream. One that was never recorded counts as reached."""

    def __init__(self) -> None:
        self._handle = _core.event_create()
        self._stream: _core.Handle | None = None

    def record(self, stream: Stream) -> None:
        _core.event_record(self._handle, stream._handle)
        self._stream = stream._handle

    def wait(self, timeout: float | None = None) -> bool:
        """As `Stream.wait`, but a failure that it raises stays with the stream too."""
        return _core.event_wait(self._handle, self._stream, timeout)

    def test(self) -> bool:
        return _core.event_test(self._handle, self._stream)

    def seconds_since(self, start: "Event") -> float | None:
        """The time between reaching `start` and reaching this, or None until both are reached."""
        return _core.event_elapsed(start._handle, self._handle)


def handle_of(stream: Stream | None) -> _core.Handle | None:
    """Anything else goes on to the extension, which refuses it and tells the peers."""
    return None if stream is None else getattr(stream, "_handle", stream)  # type: ignore[arg-type]


@contextlib.contextmanager
def group() -> Iterator[None]:
    """Issue this thread's operations together at the end of the block.

    They cannot deadlock on their order, and one thread may drive several ranks.
    """
    _core.group_start()
    try:
        yield
    finally:
        _core.group_end()


_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


@atexit.register
def _end_queued_work() -> None:
    """No callback may run, and no array be in use, once the interpreter is being taken down."""
    deadline = time.monotonic() + _EXIT_GRACE_SECONDS
    streams = list(_streams)
    for stream in streams:
        with contextlib.suppress(Error):
            if not stream.wait(max(0.0, deadline - time.monotonic())):
                stream._handle.abort()
    for stream in streams:
        stream.close()

"""An exception for each way in which a call can fail."""

from collections.abc import Iterable
from typing import Any


class Error(RuntimeError):
    """A call failed. `ranks` are the ranks at fault, in ascending order, if any are known."""

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = tuple(ranks)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.ranks), self.__dict__


class InvalidArgumentError(Error, ValueError):
    """An argument or a setting is bad."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out; the message gives the bytes needed."""


class SystemCallError(Error):
    """The operating system refused something."""


class UnsupportedError(Error, NotImplementedError):
    """The call is valid, but not possible with this build or machine."""


class TimedOutError(Error):
    """A deadline passed; `ranks` did not come."""


class PeerError(Error):
    """A peer died, left, or refused its share of the call."""


class MismatchError(Error):
    """Ranks made calls that do not agree."""


class AbortedError(Error):
    """The communicator was aborted, or the work cancelled."""


_BY_STATUS = {
    1: InvalidArgumentError,
    2: OutOfMemoryError,
    3: SystemCallError,
    4: UnsupportedError,
    5: TimedOutError,
    6: PeerError,
    7: MismatchError,
    8: AbortedError,
}


def make_error(status: int, message: bytes, ranks: bytes) -> Error:
    """Called by the extension, with the library's last error."""
    kind = _BY_STATUS.get(status, Error)
    return kind(message.decode(errors="replace"), memoryview(ranks).cast("i"))

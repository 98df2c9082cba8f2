"""Messages that go on in the background."""

from sley import _core
from sley._stream import Closing


class Post(Closing):
    """A send or receive that is under way. It keeps its array alive, and any thread may wait.

    Keep it until it has ended. Closing or dropping it before that withdraws a receive that no
    message has matched, and otherwise fails the communicator.
    """

    peer: int | None = None
    """The other rank, once a wait has seen the end."""

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle

    def wait(self, timeout: float | None = None) -> bool:
        """False means that `timeout` came first. With none, the communicator's deadline applies."""
        if self.peer is None and (peer := _core.post_wait(self._handle, timeout)) is not None:
            self.peer = peer
        return self.peer is not None

    def test(self) -> bool:
        """The same, without waiting."""
        return self.wait(0)

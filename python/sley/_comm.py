"""Communicators."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable
from typing import Literal, Self, Unpack

from sley import _core
from sley._collectives import Collectives
from sley._errors import InvalidArgumentError
from sley._types import Options

PeerState = Literal["alive", "left", "dead"]
_AGREE, _KEEP, _DROP = range(3)
_PEER_STATES: tuple[PeerState, ...] = ("alive", "left", "dead")


@dataclasses.dataclass(frozen=True)
class Info:
    name: str
    hash: int
    """The same on every rank."""
    hosts: int
    operations: int
    """The collectives that this rank has entered or refused."""
    timeout: float
    shared_bytes: int
    private_bytes: int


@dataclasses.dataclass(frozen=True)
class Peer:
    hostname: str
    pid: int
    state: PeerState
    host: int
    local_rank: int
    transport: str
    """How this rank reaches it."""
    parent_rank: int | None
    """Its rank in the communicator that this one was made from."""
    first_rank: int
    """Its rank before any shrink."""


def unique_id() -> bytes:
    """The name of a communicator that does not exist yet. Copy it to every rank by any means."""
    return _core.unique_id()


class Communicator(Collectives):
    """One rank of a fixed set, each a process or a thread. One thread at a time may call on it.

    Failure is a state: once a peer has died, a deadline has passed or calls have disagreed, every
    rank's current and later collectives raise that first error. Closing waits for no peer.
    """

    rank: int
    size: int
    threads: int

    def __init__(self, id: bytes, rank: int, size: int, **options: Unpack[Options]) -> None:
        """Join the communicator `id`, and wait until all its ranks have."""
        self._take(_core.comm_init(id, rank, size, options))

    def _take(self, handle: _core.Handle) -> None:
        self._handle = handle
        self.rank, self.size, self.threads = _core.comm_place(handle)

    @classmethod
    def _around(cls, handle: _core.Handle) -> Self:
        comm = cls.__new__(cls)
        comm._take(handle)
        return comm

    @classmethod
    def from_env(cls, **options: Unpack[Options]) -> Self:
        """Join the job of `sley run`, torchrun, mpirun or srun; with none, be rank 0 of 1."""
        return cls._around(_core.comm_init_env(options))

    @classmethod
    def from_allgather(
        cls,
        allgather: Callable[[bytes], Iterable[bytes]],
        rank: int,
        size: int,
        **options: Unpack[Options],
    ) -> Self:
        """Join the ranks that one call of `allgather`, such as mpi4py's, introduces."""

        def joined(mine: bytes) -> bytes:
            return b"".join(allgather(mine))

        return cls._around(_core.comm_init_allgather(joined, rank, size, options))

    @classmethod
    def for_threads(cls, size: int, **options: Unpack[Options]) -> list[Self]:
        """All the ranks at once, for the threads of this process."""
        return [cls._around(handle) for handle in _core.comm_init_all(size, options)]

    def split(self, color: int | None, key: int = 0, **options: Unpack[Options]) -> Self | None:
        """A collective: the ranks of the same `color`, in order of `key`. None gives None."""
        handle = _core.comm_split(self._handle, color, key, options)
        return None if handle is None else self._around(handle)

    def duplicate(self, **options: Unpack[Options]) -> Self:
        """A collective: the same ranks, with an order of operations and a fate of their own."""
        return self._around(_core.comm_duplicate(self._handle, options))

    def shrink(
        self,
        *,
        keep: Collection[int] | None = None,
        drop: Collection[int] | None = None,
        grace: float | None = None,
        keep_parent: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """A communicator of the ranks that are left, in their old order. This one may have failed.

        By default the ranks that call agree on who is left, and evict one that lives but has not
        called within `grace` seconds. Or all name the ranks to `keep` or to `drop`; with
        `keep_parent` that makes a subgroup, and leaves this communicator as it is.
        """
        if keep is not None and drop is not None:
            raise InvalidArgumentError("give keep or drop, not both")
        rule = _KEEP if keep is not None else _DROP if drop is not None else _AGREE
        ranks = drop if keep is None else keep
        return self._around(
            _core.comm_shrink(self._handle, rule, ranks, grace, keep_parent, options)
        )

    def grow(
        self,
        id: bytes | None = None,
        rank: int | None = None,
        size: int | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A collective: a communicator of these ranks and of newcomers, which call `rejoin`.

        All give the same new `id`, or none to meet as the launcher's job. `rank` and `size` are by
        default those before any shrink.
        """
        return self._around(_core.comm_grow(self._handle, id, rank, size, options))

    @classmethod
    def rejoin(
        cls,
        id: bytes | None = None,
        rank: int | None = None,
        size: int | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A newcomer's side of `grow`. `rank` and `size` are by default the launcher's."""
        return cls._around(_core.comm_grow(None, id, rank, size, options))

    def finalize(self) -> None:
        """An optional last collective, which tells that all ranks ended all the others well."""
        _core.comm_finalize(self._handle)

    def abort(self) -> None:
        """End every wait on every rank with `AbortedError`. Any thread may call this."""
        self._handle.abort()

    def check(self) -> None:
        """Raise the communicator's failure, if it has one. Any thread may call this."""
        _core.comm_status(self._handle)

    def set_timeout(self, timeout: float) -> None:
        """Replace the `timeout` option for the operations that this rank starts from now on."""
        _core.comm_set_timeout(self._handle, timeout)

    def bind(self) -> None:
        """Confine this thread, and the threads that it starts later, to the rank's CPUs."""
        _core.comm_bind(self._handle)

    def attach_cuda(
        self, device: int, *, staging_bytes: int = 0, blocks: int = 0, kernels: bool = True
    ) -> None:
        """A collective: give this rank its GPU, whose arrays go with `Stream.wrap_cuda`."""
        _core.comm_attach_cuda(self._handle, device, staging_bytes, blocks, kernels)

    @property
    def cuda_device(self) -> int | None:
        device = _core.comm_cuda_device(self._handle)
        return device if device >= 0 else None

    def info(self) -> Info:
        name, hash, hosts, operations, timeout_us, shared, private = _core.comm_info(self._handle)
        timeout = timeout_us / 1e6 if timeout_us > 0 else math.inf
        return Info(_text(name), hash, hosts, operations, timeout, shared, private)

    def peer(self, rank: int) -> Peer:
        name, pid, state, host, local, transport, parent, first = _core.comm_peer(
            self._handle, rank
        )
        history = parent if parent >= 0 else None, first
        return Peer(_text(name), pid, _PEER_STATES[state], host, local, transport, *history)

    def __repr__(self) -> str:
        return f"<sley.Communicator: rank {self.rank} of {self.size}>"


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")

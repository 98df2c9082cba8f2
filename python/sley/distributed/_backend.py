"""The back end as the class that PyTorch holds."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

import sley
from sley.distributed import _compat, _lazy, _shortcut
from sley.distributed._eager import eager
from sley.distributed._legacy import Group
from sley.distributed._operations import Operations, find_backend
from sley.distributed._startup import start

_NAME_BYTES = 63

# With TORCH_DISTRIBUTED_DEBUG=DETAIL, PyTorch keeps only the C++ half of a back end alive.
_in_use: set["Backend"] = set()


@eager
class Backend(Operations, c10d.Backend):
    # PyTorch crashes on reading one of these that it has to take from its own class.
    supports_shrinking = supports_splitting = True
    supports_time_estimate = supports_reconfigure = supports_window = False
    supports_abort_hooks = _supports_time_estimate = False
    supports_coalescing = False  # batch_isend_irecv() then gives work for each message, as for Gloo

    def __init__(self, comm: sley.Communicator, members: Sequence[int]) -> None:
        c10d.Backend.__init__(self, comm.rank, comm.size)
        self.adopt(comm, members)
        self._options = c10d.Backend.Options("sley", timedelta(seconds=comm.info().timeout))
        self._options.global_ranks_in_group = list(members)
        _in_use.add(self)

    def abort(self) -> None:
        super().abort()
        _in_use.discard(self)

    def shutdown(self) -> None:
        super().shutdown()
        _in_use.discard(self)

    @property
    def options(self) -> c10d.Backend.Options:
        return self._options

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        self._options._timeout = timeout

    def _set_sequence_number_for_group(self) -> None:
        """Sley numbers its operations itself."""

    def _get_sequence_number_for_group(self) -> int:
        return self.settled_communicator().info().operations

    def _wait_for_pending_works(self) -> None:
        self._queue.settle()

    def get_error(self) -> c10d.ErrorType:
        try:
            self._comm.check()
        except sley.TimedOutError:
            return c10d.ErrorType.TIMEOUT
        except sley.Error:
            return c10d.ErrorType.COMM_ERROR
        return c10d.ErrorType.SUCCESS

    def eager_connect_single_device(self, device: torch.device | None) -> None:
        """A GPU is attached by the first collective that uses it."""

    def perform_nocolor_split(self, device: torch.device | None) -> None:
        """A new group needs nothing of the ranks outside it."""

    def split(
        self, store: c10d.Store, ranks: list[int], opts: c10d.Backend.Options
    ) -> "Backend | None":
        if self._comm.rank not in ranks:
            return None
        members = [self._members[rank] for rank in ranks] if self._members else ranks
        place = ranks.index(self._comm.rank), len(ranks), members
        options: sley.Options = {"threads": self._comm.threads}
        return Backend(start(store, *place, opts._timeout, options), members)

    def shrink(
        self,
        ranks_to_exclude: list[int],
        shrink_flags: int = 0,
        opts_override: c10d.Backend.Options | None = None,
    ) -> "Backend":
        if shrink_flags & dist.distributed_c10d.SHRINK_ABORT:
            self._comm.abort()
        timeout = opts_override._timeout.total_seconds() if opts_override else None
        try:
            child = self.settled_communicator().shrink(drop=ranks_to_exclude, timeout=timeout)
        except sley.Error as error:
            raise self._explain(error) from error
        _compat.mend_shrink_group()
        kept = [rank for index, rank in enumerate(self._members) if index not in ranks_to_exclude]
        return Backend(child, kept)


def create_backend(group: Any, pg_options: object) -> Operations:
    """`pg_options` may be a dict of `sley.Options`."""
    if pg_options is not None and not isinstance(pg_options, Mapping):
        raise TypeError(f"sley: pg_options is a dict of sley.Options, not {type(pg_options)}")
    name = f"torch:{group.group_id}".encode()[:_NAME_BYTES].decode(errors="ignore")
    options = cast(sley.Options, {"name": name, **_inherited(), **(pg_options or {})})
    members = group.global_ranks_in_group
    comm = start(group.store, group.group_rank, group.group_size, members, group.timeout, options)
    if torch.__version__ < "2.14":
        return Group(comm, members)
    _compat.mend_process_group()
    _shortcut.install()
    _lazy.install()
    return Backend(comm, members)


def _inherited() -> sley.Options:
    """A sub-group would count its share of the CPUs as if the other ranks were not there."""
    world = find_backend(dist.group.WORLD) if dist.group.WORLD else None
    return {"threads": world._comm.threads} if world else {}


def backend_of(group: dist.ProcessGroup | str | None) -> Operations:
    if isinstance(group, str):
        group = c10d._resolve_process_group(group)  # type: ignore[arg-type]
    elif group is None:
        group = dist.distributed_c10d._get_default_group()
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError("this rank is not a member of the process group")
    backend = find_backend(group)
    if not backend:
        raise ValueError(
            f'the process group\'s back end is "{dist.get_backend(group)}", not "sley"'
        )
    return backend

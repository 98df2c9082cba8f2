"""Work that ends later, and its futures."""

import threading
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

import sley
from sley.distributed._eager import eager

NO_TIMEOUT = timedelta(0)

# `latest` is a weak reference to the work that this thread was last given.
issued = threading.local()


class BackendError(dist.DistBackendError):
    """An operation failed. `ranks` are those at fault, numbered as in the group."""

    def __init__(self, message: str, ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.ranks = tuple(ranks)


def explain(error: sley.Error, members: Sequence[int] = ()) -> BackendError:
    """`members` are the global ranks of a sub-group."""
    text = f"sley: {error}"
    if members and error.ranks:
        text += f" (in a sub-group; at fault as global ranks: {[members[r] for r in error.ranks]})"
    result = BackendError(text, error.ranks)
    result.__cause__ = error
    return result


@eager
class Work(dist.Work):
    """An outcome, as PyTorch asks for it. A subclass says how to bring it about."""

    def __init__(self, outputs: list[Tensor]) -> None:
        super().__init__()
        self._outputs = outputs
        self._error: BaseException | None = None
        self._done = False
        self._lock = threading.Lock()  # makes finish() and get_future() agree on who sets it
        self._gate: torch.futures.Future[None] | None = None
        self._future: torch.futures.Future[list[Tensor]] | None = None

    def _advance(self, seconds: float | None) -> None:
        """Return once it is done, or after `seconds`."""

    def _hurry(self) -> None:
        """See that it gets done even though nobody calls wait()."""

    def finish(self, error: BaseException | None = None) -> None:
        with self._lock:
            if not self._done:
                self._error, self._done = error, True
            gate, self._gate = self._gate, None
        if gate:
            gate.set_result(None)

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        if not self._done:
            self._advance(timeout.total_seconds() if timeout > NO_TIMEOUT else None)
        if not self._done:
            raise BackendError(f"sley: the wait timed out after {timeout.total_seconds():g} s")
        if self._error:
            raise self._error
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def is_completed(self) -> bool:
        if not self._done:
            self._advance(0)
        return self._done

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        with self._lock:
            if self._future:
                return self._future
            # DDP crashes on a future failed by set_exception(), but not on one whose callback
            # raises. A future with devices makes its waiter's stream wait for the current one.
            devices = {output.device for output in self._outputs if not output.is_cpu}
            gate: torch.futures.Future[None] = torch.futures.Future(devices=[*devices])
            future = self._future = gate.then(lambda _: self.result())
            done = self._done
            self._gate = None if done else gate
        if done:
            gate.set_result(None)
        else:
            self._hurry()
        return future


@eager
class DeviceWork(Work):
    """Work that is already on the device's current stream. A wait orders streams, not the host."""

    def __init__(self, outputs: list[Tensor], device: torch.device) -> None:
        super().__init__(outputs)
        self._device = device
        self._event = torch.cuda.current_stream(device).record_event()
        self.finish()

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        torch.cuda.current_stream(self._device).wait_event(self._event)
        return True

    def is_completed(self) -> bool:
        return bool(self._event.query())


class WatchedWork(Work):
    """Work that only a waiter ends, so that its future needs a thread to wait for it."""

    def _hurry(self) -> None:
        threading.Thread(target=self._advance, args=[None], name="sley-future", daemon=True).start()


class Batch(WatchedWork):
    """Several pieces of work as one."""

    def __init__(self, works: list[Work]) -> None:
        super().__init__([output for work in works for output in work._outputs])
        self._works = works

    def _advance(self, seconds: float | None) -> None:
        for work in self._works:
            work._advance(seconds)
            if not work._done:
                return
        self.finish(next((work._error for work in self._works if work._error), None))

"""The queue that runs a group's collectives in the order of issue."""

import collections
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from torch import Tensor

import sley
from sley.distributed._work import BackendError, Work


class QueuedWork(Work):
    def __init__(self, owner: "Queue", outputs: list[Tensor], job: Callable[[], None]) -> None:
        super().__init__(outputs)
        self._queue = owner
        self._job: Callable[[], None] | None = job
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        job, self._job = self._job, None  # which alone keeps the inputs
        assert job
        try:
            job()
        except Exception as error:
            self.finish(error)
        except BaseException:
            self.finish(BackendError("sley: the operation was interrupted"))
            raise
        else:
            self.finish()
        finally:
            self._unfinished.release()

    def _advance(self, seconds: float | None) -> None:
        if seconds is None:
            self._queue.help_with(self)
        if not self._done and self._unfinished.acquire(timeout=-1 if seconds is None else seconds):
            self._unfinished.release()


class Queue:
    """Whoever holds the turn runs a collective: the caller of a blocking one, a waiter, or the
    queue's thread. So a wait that follows at once costs no change of thread.

    A future's callbacks run in the turn, and a collective that they issue, as DDP's hooks do, runs
    there and then. It thus comes right after the one that it continues, on every rank, whether the
    callback was attached before that one ended or after.
    """

    def __init__(self, comm: sley.Communicator) -> None:
        self._comm = comm
        self._turn = threading.RLock()
        self._holder: int | None = None  # the thread that is running queued work
        self._running: QueuedWork | None = None
        self._pending: collections.deque[QueuedWork] = collections.deque()
        self._calls: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._pid = os.getpid()

    def run(self, job: Callable[..., object], *arguments: Any) -> None:
        """Run `job` on this thread, after all that was issued before it."""
        try:
            with self._turn:
                while self._pending and self._holder is None:
                    self._run_next()
                job(*arguments)
        except KeyboardInterrupt:
            self._comm.abort()  # or this rank's next call would pair with its peers' `job`
            raise

    def submit(self, outputs: list[Tensor], job: Callable[[], None]) -> Work:
        work = QueuedWork(self, outputs, job)
        if self._holder == threading.get_ident():
            work.run()
            return work
        if not self._thread:
            self._thread = threading.Thread(target=self._serve, name="sley-queue", daemon=True)
            self._thread.start()
        self._pending.append(work)
        self._calls.put(True)
        return work

    def help_with(self, work: QueuedWork) -> None:
        """Run the queue as far as `work`, unless another thread is at it. To wait for the turn
        instead could mean to wait for later work, which may depend on the caller."""
        if self._turn.acquire(blocking=False):
            try:
                while self._pending and not work._done:
                    self._run_next()
            finally:
                self._turn.release()

    def settle(self) -> None:
        if self._pending or self._holder:
            self.run(lambda: None)

    def close(self) -> None:
        """End the thread, aborting the group if work is left. A thread that is in PyTorch's code
        when the interpreter ends would crash the process."""
        if self._thread and self._pid == os.getpid():
            running = self._running
            if self._pending or (running and not running._done):
                self._comm.abort()
            self._calls.put(False)
            if self._thread is not threading.current_thread():
                self._thread.join()

    def _run_next(self) -> None:
        outer, self._holder = self._holder, threading.get_ident()
        try:
            self._running = self._pending.popleft()
            self._running.run()
        finally:
            self._holder, self._running = outer, None

    def _serve(self) -> None:
        while self._calls.get():
            if self._pending:
                with self._turn:
                    if self._pending:
                        self._run_next()

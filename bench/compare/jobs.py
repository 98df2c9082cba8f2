"""Jobs of persistent workers, which sleep on a socket between their turns.

A worker connects to the Unix socket BENCH_SOCKET and sends "RANK PID". Then every rank gets the
same lines, and answers each with one line:

    prepare ID WORDS...     "ready NOTE", or "unsupported"
    time ID WARMUPS CALLS   seconds a call, timed after the warm-up calls and a barrier
    values ID INDEX...      those elements of the last call's result
    late ID RANK DELAY_US   the clock before and after one call, to which RANK comes late
    drop ID                 "dropped"

A worker ends when the socket closes.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from compare import BenchError

START_SECONDS = 120
REPLY_SECONDS = 600
EXIT_SECONDS = 5


class Job:
    """The ranks of one worker program. Its files are `stem` with various endings."""

    def __init__(self, name: str, stem: Path) -> None:
        self.name = name
        self.ids: set[int] = set()
        self._stem = stem
        self._processes: list[subprocess.Popen[bytes]] = []
        self._ranks: dict[int, BinaryIO] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(stem))
        self._listener.listen()

    def spawn(self, command: Sequence[str | Path], variables: Mapping[str, str]) -> None:
        """Start a rank, or a launcher of several."""
        with self._stem.with_suffix(".log").open("ab") as log:
            process = subprocess.Popen(
                command,
                cwd=self._stem.parent,
                env={**variables, "BENCH_SOCKET": str(self._stem)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)

    def await_ranks(self, ranks: int, cpus: Sequence[int]) -> None:
        """Each rank gets one of `cpus` to itself if there are enough; if not, they share all."""
        deadline = time.monotonic() + START_SECONDS
        self._listener.settimeout(0.1)
        while len(self._ranks) < ranks:
            if time.monotonic() > deadline or any(p.poll() is not None for p in self._processes):
                raise self._failure("did not start")
            with contextlib.suppress(TimeoutError), self._listener.accept()[0] as connection:
                connection.settimeout(REPLY_SECONDS)
                stream = cast(BinaryIO, connection.makefile("rwb"))
                rank, pid = map(int, self._read(stream).split())
                self._ranks[rank] = stream
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    with contextlib.suppress(ProcessLookupError):
                        mask = [cpus[rank]] if ranks <= len(cpus) else cpus
                        os.sched_setaffinity(int(thread.name), mask)

    def ask(self, *words: object) -> list[str]:
        """Each rank's answer, in order of rank."""
        line = " ".join(map(str, words)).encode() + b"\n"
        try:
            for stream in self._ranks.values():
                stream.write(line)
                stream.flush()
            return [self._read(self._ranks[rank]) for rank in range(len(self._ranks))]
        except OSError as error:
            raise self._failure(f"gave no answer to '{words[0]}' ({error})") from error

    def prepare(self, name: str, *words: object) -> Task | None:
        """None if this machine cannot run the task."""
        task_id = next(number for number in itertools.count() if number not in self.ids)
        state, _, note = self.ask("prepare", task_id, *words)[0].partition(" ")
        if state == "unsupported":
            return None
        self.ids.add(task_id)
        return Task(self, task_id, name, note)

    def require(self, name: str, *words: object) -> Task:
        task = self.prepare(name, *words)
        if task is None:
            raise self._failure(f"cannot run {name} on this machine")
        return task

    def close(self) -> None:
        self._listener.close()
        for stream in self._ranks.values():
            with contextlib.suppress(OSError):
                stream.close()
        for process in self._processes:
            for urge in (process.terminate, process.kill):
                try:
                    process.wait(EXIT_SECONDS)
                except subprocess.TimeoutExpired:
                    urge()
            process.wait()

    def _read(self, stream: BinaryIO) -> str:
        line = stream.readline()
        if not line.endswith(b"\n"):
            raise self._failure("ended early")
        return line.decode().strip()

    def _failure(self, what: str) -> BenchError:
        log = self._stem.with_suffix(".log").read_text(errors="replace")
        return BenchError(f"{self.name} {what}. Its output ends:\n{log[-4000:]}")


@dataclass(eq=False)
class Task:
    """Something that a job has made ready to be timed."""

    job: Job
    id: int
    name: str
    note: str  # what its library chose

    def seconds(self, warmups: int, calls: int) -> float:
        """The time of a call on the slowest rank."""
        return max(map(float, self.job.ask("time", self.id, warmups, calls)))

    def numbers(self, command: str, *words: object) -> list[list[float]]:
        """Each rank's answer to "values" or "late"."""
        return [list(map(float, line.split())) for line in self.job.ask(command, self.id, *words)]

    def drop(self) -> None:
        self.job.ask("drop", self.id)
        self.job.ids.remove(self.id)

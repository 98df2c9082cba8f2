"""What worker.c is to a C worker: the protocol of compare/jobs.py, for PyTorch."""

import os
import socket
import time
from collections.abc import Callable
from typing import Protocol

import torch
import torch.distributed as dist


class Task(Protocol):
    note: str
    result: torch.Tensor

    def seconds(self, warmups: int, calls: int) -> float: ...


Prepare = Callable[[list[str]], Task]


def time_calls(call: Callable[[], object], warmups: int, calls: int) -> float:
    """Seconds a call, timed after the warm-up calls and a barrier."""
    for _ in range(warmups):
        call()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def _obey(prepare: Prepare, tasks: dict[str, Task], command: str, key: str, *words: str) -> str:
    if command == "prepare":
        tasks[key] = prepare(list(words))
        return f"ready {tasks[key].note}"
    if command == "time":
        return str(tasks[key].seconds(*map(int, words)))
    if command == "values":
        return " ".join(str(tasks[key].result.view(-1)[int(word)].item()) for word in words)
    if command == "drop":
        del tasks[key]
        return "dropped"
    raise ValueError(f"cannot do {command!r}")


def serve(prepare: Prepare, backend: str = "gloo") -> None:
    torch.set_num_threads(1)
    path = os.environ["BENCH_SOCKET"]
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, f"file://{path}.store", rank=rank, world_size=size)
    tasks: dict[str, Task] = {}
    with socket.socket(socket.AF_UNIX) as driver, torch.inference_mode():
        driver.connect(path)
        driver.sendall(f"{rank} {os.getpid()}\n".encode())
        for line in driver.makefile():
            driver.sendall(f"{_obey(prepare, tasks, *line.split())}\n".encode())
    dist.destroy_process_group()

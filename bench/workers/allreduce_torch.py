"""Gloo's allreduce, which is always in place. A task is as in collective_task.h."""

import time

import torch
import torch.distributed as dist
from torch_worker import serve

PERIOD = 1021


class Task:
    def __init__(self, words: list[str]) -> None:
        count = int(words[2]) // 4
        period = torch.arange(PERIOD, dtype=torch.float32) + 1 + PERIOD * dist.get_rank()
        self.input = period.repeat(count // PERIOD + 1)[:count]
        self.result = self.input.clone()
        self.note = ""

    def run(self) -> float:
        self.result.copy_(self.input)
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(self.result)
        return time.perf_counter() - start

    def seconds(self, warmups: int, calls: int) -> float:
        return sum([self.run() for _ in range(warmups + calls)][warmups:]) / calls


if __name__ == "__main__":
    serve(Task)

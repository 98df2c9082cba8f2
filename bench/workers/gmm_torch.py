"""The usual peer: PyTorch's matmul, then Gloo's allreduce, in the same type.

A task is "PROBLEM", as compare/gmm_problem.py writes it.
"""

import itertools
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch_worker import serve, time_calls

PROBE_ROWS = 32


def read_input(name: str, dtype: torch.dtype) -> torch.Tensor:
    data = bytearray(Path(f"{name}{dist.get_rank()}").read_bytes())
    return torch.frombuffer(data, dtype=torch.int8).to(dtype).div_(128)


def probe(x: torch.Tensor, weight: torch.Tensor) -> float:
    """Seconds for a matmul, once PyTorch has set it up."""
    torch.matmul(x, weight)
    start = time.perf_counter()
    torch.matmul(x, weight)
    return time.perf_counter() - start


class Task:
    def __init__(self, words: list[str]) -> None:
        dtype = torch.bfloat16 if words[0] == "bf16" else torch.float16
        copies, k, n, *rows = map(int, words[1:])
        self.x = torch.split(read_input("x", dtype).view(-1, k), rows)
        self.result = torch.zeros(sum(rows), n, dtype=dtype)
        self.y = torch.split(self.result, rows)

        # Which layout is faster depends on the CPU, and the slower may take minutes on all rows.
        kn = read_input("w", dtype).view(-1, k, n)
        nk = kn.mT.contiguous().mT
        x = max(self.x, key=len)[:PROBE_ROWS]
        seconds = torch.tensor([probe(x, kn[0]), probe(x, nk[0])])
        dist.all_reduce(seconds)
        self.note, weights = ("[K,N]", kn) if seconds[0] < seconds[1] else ("[N,K]", nk)
        self.copies = itertools.cycle([weights.clone().unbind() for _ in range(copies)])

    def run(self) -> None:
        for x, weight, y in zip(self.x, next(self.copies), self.y, strict=True):
            if len(x):
                torch.matmul(x, weight, out=y)
        dist.all_reduce(self.result)

    def seconds(self, warmups: int, calls: int) -> float:
        return time_calls(self.run, warmups, calls)


if __name__ == "__main__":
    serve(Task)

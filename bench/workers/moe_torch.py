"""Dispatch and combine in PyTorch over Gloo, into buffers that are kept. See moe_problem.h."""

import torch
import torch.distributed as dist
from torch_worker import serve, time_calls

PERIOD = 251


class Task:
    def __init__(self, words: list[str]) -> None:
        tokens, hidden, self.top_k, self.experts = map(int, words[:4])
        rank, choices = dist.get_rank(), tokens * self.top_k
        row_count = int(words[5 + rank])
        ids = torch.from_file(words[4], size=2 * choices, dtype=torch.int32)
        self.ids = ids.view(2, choices)[rank].clone()
        ramp = (torch.arange(tokens + hidden) + 100 * rank) % PERIOD
        self.x = ramp.bfloat16().as_strided((tokens, hidden), (1, 1)).contiguous()
        self.weights = ((torch.arange(self.top_k) + 1) / 32).bfloat16().repeat(tokens, 1)
        self.result = torch.zeros(tokens + row_count, hidden, dtype=torch.bfloat16)
        self.y, self.rows = self.result.split([tokens, row_count])
        self.sorted = torch.zeros(choices, hidden, dtype=torch.bfloat16)
        self.arrived = torch.zeros_like(self.rows)
        self.note = ""

    def run(self) -> None:
        order = self.ids.argsort(stable=True)
        counts = torch.bincount(self.ids, minlength=self.experts)
        arriving = torch.empty_like(counts)
        dist.all_to_all_single(arriving, counts)
        sent, received = (each.view(2, -1).sum(1).tolist() for each in (counts, arriving))
        torch.index_select(self.x, 0, order // self.top_k, out=self.sorted)
        dist.all_to_all_single(self.arrived, self.sorted, received, sent)
        experts = torch.arange(self.experts // 2).repeat(2).repeat_interleave(arriving)
        by_expert = experts.argsort(stable=True)
        torch.index_select(self.arrived, 0, by_expert, out=self.rows)

        torch.index_select(self.rows, 0, by_expert.argsort(), out=self.arrived)
        dist.all_to_all_single(self.sorted, self.arrived, sent, received)
        # PyTorch's one fused gather and weighted sum.
        places = order.argsort().view(-1, self.top_k)
        self.latest = torch.nn.functional.embedding_bag(
            places, self.sorted, mode="sum", per_sample_weights=self.weights
        )

    def seconds(self, warmups: int, calls: int) -> float:
        seconds = time_calls(self.run, warmups, calls)
        self.y.copy_(self.latest)
        return seconds


if __name__ == "__main__":
    serve(Task)

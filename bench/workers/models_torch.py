"""A Hugging Face model, run in one of three ways. A task is MODEL PHASE FORM DTYPE PLACE.

PHASE   "prefill" of a prompt, or "decode" of the token after it
FORM    "sley": sley.torch.shard; "gloo": PyTorch's tensor parallelism; "alone": rank 0, two threads
PLACE   "pinned" to the rank's core, or "free" on both
"""

import functools
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from backend_torch import BOTH_CORES, move_threads, own_core
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch_worker import serve
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT_TOKENS = {"prefill": 128, "decode": 16}
# OpenMP's threads spin for this long after their last work, which would slow the next contender.
SPIN_SECONDS = 0.22


def _linear(conv: Any, parts: int = 1) -> nn.Linear:
    """GPT-2's Conv1D, with each rank's share of `parts` fused projections side by side."""
    order = torch.arange(conv.nf).view(parts, dist.get_world_size(), -1).transpose(0, 1).flatten()
    linear = nn.Linear(conv.nx, conv.nf, device="meta")
    linear.weight = nn.Parameter(conv.weight.T[order].contiguous())
    linear.bias = nn.Parameter(conv.bias[order])
    return linear


def _parallelize(model: Any) -> None:
    """DTensor cannot split heads unevenly, so such attention stays whole on each rank."""
    size = dist.get_world_size()
    if model.config.model_type == "gpt2":
        for block in model.transformer.h:
            attn, mlp = block.attn, block.mlp
            attn.c_attn, attn.c_proj = _linear(attn.c_attn, 3), _linear(attn.c_proj)
            mlp.c_fc, mlp.c_proj = _linear(mlp.c_fc), _linear(mlp.c_proj)
            attn.split_size //= size
        columns, rows = {"c_attn", "c_fc"}, {"c_proj"}
    else:
        columns, rows = {"gate_proj", "up_proj"}, {"down_proj"}
        if model.config.num_key_value_heads % size == 0:
            columns, rows = columns | {"q_proj", "k_proj", "v_proj"}, rows | {"o_proj"}
    names = [name for name, _ in model.named_modules()]
    plan: dict[str, Any] = {n: ColwiseParallel() for n in names if n.split(".")[-1] in columns}
    plan |= {n: RowwiseParallel() for n in names if n.split(".")[-1] in rows}
    if model.config.vocab_size % size == 0:
        plan["lm_head"] = ColwiseParallel(output_layouts=Replicate())
    parallelize_module(model, init_device_mesh("cpu", (size,)), plan, src_data_rank=None)


@functools.cache
def _load(name: str, form: str, dtype: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).requires_grad_(False)
    if form == "gloo":
        _parallelize(model)
    if form == "sley":
        import sley.distributed
        import sley.torch

        sley.distributed.register()
        group: Any = dist.new_group(backend="sley", pg_options={"threads": 1})
        sley.torch.shard(model, group)
    return model


@functools.cache
def _text_tokens(name: str) -> torch.Tensor:
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokens: torch.Tensor = tokenizer("one two three four five " * 30, return_tensors="pt").input_ids
    return tokens


class Task:
    @torch.inference_mode(False)
    def __init__(self, words: list[str]) -> None:
        name, self.phase, self.form, dtype, place = words
        self.cpus = {"pinned": own_core(), "free": BOTH_CORES}[place]
        self.note = f"{dtype}, {place}"
        self.idle = self.form == "alone" and dist.get_rank() != 0
        self.model = None if self.idle else _load(name, self.form, dtype)
        self.tokens = _text_tokens(name)[:, : PROMPT_TOKENS[self.phase] + 1]
        self.cache, self.result = None, torch.zeros(1)

    def _forward(self, tokens: torch.Tensor, cache: Any = None) -> Any:
        assert self.model
        output = self.model(tokens, past_key_values=cache, logits_to_keep=1)
        self.result = output.logits[0, -1].argmax()
        return output.past_key_values

    def _call(self) -> None:
        if self.phase == "prefill":
            self._forward(self.tokens[:, :-1])
        else:
            self._forward(self.tokens[:, -1:], self.cache).crop(-1)

    def seconds(self, warmups: int, calls: int) -> float:
        if self.idle:
            return 0.0
        alone = self.form == "alone"
        move_threads(self.cpus)
        torch.set_num_threads(2 if alone else 1)
        with torch.inference_mode(self.form != "gloo"), torch.no_grad():  # DTensor needs no_grad
            if self.phase == "decode" and self.cache is None:
                self.cache = self._forward(self.tokens[:, :-1])
            for _ in range(warmups):
                self._call()
            if not alone:
                dist.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                self._call()
            seconds = (time.perf_counter() - start) / calls
        time.sleep(SPIN_SECONDS if alone else 0)
        return seconds


if __name__ == "__main__":
    sys.path[:0] = sys.argv[1:]
    serve(Task)

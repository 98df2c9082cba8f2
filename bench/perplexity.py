"""A Hugging Face model's perplexity on a text, in each format of weights, through Sley's kernels.

sley run -n 2 python bench/perplexity.py book.txt --model openai-community/gpt2
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import sley
import sley.torch
import torch
import torch.distributed as dist
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer


class Way(NamedTuple):
    weights: sley.WeightFormat
    block: sley.Block = None
    head: sley.WeightFormat = "plain"


WAYS = {
    "plain": Way("plain"),
    "lossless": Way("lossless", head="lossless"),
    "int8": Way("int8", "channel"),
    "int8+head": Way("int8", "channel", "int8"),
    "int4/128": Way("int4", 128),
    "int4/32": Way("int4", 32),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=4096, help="the most to read (default: 4096)")
    parser.add_argument("--context", type=int, default=512, help="tokens a window (default: 512)")
    parser.add_argument(
        "--formats", nargs="+", choices=WAYS, default=list(WAYS), help="the first is the baseline"
    )
    options = parser.parse_args()
    if min(options.tokens, options.context) < 2:
        parser.error("--tokens and --context must be at least 2")
    return options


def windows_of(options: argparse.Namespace) -> list[torch.Tensor]:
    """They do not overlap, and the first token of each is given rather than predicted."""
    try:
        text = options.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read {options.text}: {error}")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    if options.context > tokenizer.model_max_length:
        sys.exit(f"{options.model} takes a --context of at most {tokenizer.model_max_length}")
    tokens = torch.tensor(tokenizer(text, truncation=True, max_length=options.tokens).input_ids)
    if len(tokens) < 2:
        sys.exit(f"{options.text} has fewer than two tokens")
    return [window for window in tokens.split(options.context) if len(window) > 1]


def bits_a_weight(model: Any, way: Way) -> float:
    """Of the matrices between the embeddings and the head, each packed whole."""
    nbytes = count = 0
    for module in model.base_model.modules():
        if type(module).__name__ in ("Linear", "Conv1D"):
            weight = module.weight.T if isinstance(module, torch.nn.Linear) else module.weight
            nbytes += sley.PackedWeights(weight, format=way.weights, block=way.block).nbytes
            count += weight.numel()
    return 8 * nbytes / count


def predict(model: Any, windows: list[torch.Tensor]) -> tuple[float, torch.Tensor]:
    """The perplexity, and the likeliest token at each place."""
    losses, likeliest = [], []
    for window in windows:
        logits = model(window[None, :-1], use_cache=False).logits[0].float()
        losses.append(functional.cross_entropy(logits, window[1:], reduction="none"))
        likeliest.append(logits.argmax(1))
    return math.exp(torch.cat(losses).double().mean()), torch.cat(likeliest)


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


@torch.no_grad()
def main() -> None:
    options = parse_options()
    windows = windows_of(options)
    dist.init_process_group("sley")
    say(f"{options.model} in bf16 on {dist.get_world_size()} ranks, with {sley.kernel()} kernels:")
    say(f"{sum(map(len, windows))} tokens of {options.text.name}, {options.context} at a time\n")
    say("| Format | Bits a weight | Perplexity | Change | Same likeliest token |\n|-|-|-|-|-|")
    baseline = None
    for name in options.formats:
        way = WAYS[name]
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype="bfloat16")
        bits = bits_a_weight(model, way)
        sley.torch.shard(model, weights=way.weights, block=way.block, head=way.head)
        perplexity, likeliest = predict(model, windows)
        baseline = baseline or (perplexity, likeliest)
        change, same = perplexity / baseline[0] - 1, (likeliest == baseline[1]).double().mean()
        say(f"| {name} | {bits:.2f} | {perplexity:.3f} | {change:+.1%} | {same:.1%} |")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

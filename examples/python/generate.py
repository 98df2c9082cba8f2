"""Generate text with a Hugging Face model that is split between the ranks.

$ sley run -n 2 python generate.py --dtype float32 --check
$ torchrun --nproc-per-node 2 generate.py --model openai-community/gpt2 --dtype float32 --check
"""

import argparse
import sys
import time

import sley.torch
import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="The three primary colours are")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--tokens", type=int, default=24, help="the most to generate")
    parser.add_argument(
        "--check", action="store_true", help="compare with the model before it is split"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    dist.init_process_group("sley")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    prompt = tokenizer(options.prompt, return_tensors="pt")
    greedy = {
        "do_sample": False,
        "max_new_tokens": options.tokens,
        "pad_token_id": tokenizer.eos_token_id,
    }
    expected = model.generate(**prompt, **greedy) if options.check else None

    sley.torch.shard(model)

    start = time.perf_counter()
    tokens = model.generate(**prompt, **greedy)
    seconds = time.perf_counter() - start
    if dist.get_rank() == 0:
        made = tokens.shape[1] - prompt.input_ids.shape[1]
        print(tokenizer.decode(tokens[0], skip_special_tokens=True))
        print(f"[{made} tokens on {dist.get_world_size()} ranks, {made / seconds:.1f} a second]")
    if expected is not None:
        if not torch.equal(tokens, expected):
            sys.exit(f"but the whole model gives: {tokenizer.decode(expected[0])}")
        print(f"[rank {dist.get_rank()}: the whole model gives the same tokens]")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

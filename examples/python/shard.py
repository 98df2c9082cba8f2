"""The least that it takes to run a Hugging Face model on several ranks.

$ sley run -n 2 python shard.py
"""

import sley.torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

dist.init_process_group("sley")
name = "HuggingFaceTB/SmolLM2-135M"
model = AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16")
model = sley.torch.shard(model)
tokenizer = AutoTokenizer.from_pretrained(name)
tokens = model.generate(**tokenizer("Gravity is", return_tensors="pt"), max_new_tokens=20)
print(tokenizer.decode(tokens[0]))
dist.destroy_process_group()

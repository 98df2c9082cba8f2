"""Small random models, sharded, against their own logits. Every rank of a job runs this file."""

import copy
import math
import weakref

import pytest
import sley.torch
import torch
import torch.distributed as dist
from sley.torch._heads import heads_of
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

SIZES = {
    "vocab_size": 101,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "bos_token_id": 1,
    "eos_token_id": None,
    "pad_token_id": 0,
}
GATED = SIZES | {"intermediate_size": 68, "head_dim": 8}
ROUTED = GATED | {"moe_intermediate_size": 20, "num_experts": 5, "num_experts_per_tok": 2}


def heads(queries, keys):
    return {"num_attention_heads": queries, "num_key_value_heads": keys}


# At three ranks, heads fall unevenly, key heads are shared, or a rank is left with none.
CONFIGS = [
    ("gpt2", SIZES | {"n_head": 4}),
    ("gpt2", SIZES | {"n_head": 2}),
    ("llama", GATED | heads(8, 4) | {"attention_bias": True, "mlp_bias": True}),
    ("llama", GATED | heads(2, 1) | {"tie_word_embeddings": True}),
    ("mistral", GATED | heads(6, 2) | {"sliding_window": 4}),
    ("qwen2", GATED | heads(4, 4)),
    ("qwen3", GATED | heads(4, 1)),
    ("mixtral", GATED | heads(6, 2) | {"num_local_experts": 4}),
    ("mixtral", GATED | heads(6, 3) | {"num_local_experts": 2}),
    ("qwen2_moe", ROUTED | heads(4, 2) | {"shared_expert_intermediate_size": 28}),
    ("qwen3_moe", ROUTED | heads(4, 2) | {"mlp_only_layers": [0]}),
]


def random_model(family, sizes, kind=AutoModelForCausalLM):
    model = kind.from_config(AutoConfig.for_model(family, **sizes)).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize(("family", "sizes"), CONFIGS)
def test_logits_and_greedy_tokens_match(rank, family, sizes):
    whole = random_model(family, sizes)
    split = sley.torch.shard(copy.deepcopy(whole))
    inputs = {"input_ids": torch.randint(1, 101, (2, 7)), "attention_mask": torch.ones(2, 7).long()}
    inputs["attention_mask"][0, :2] = 0
    assert_close(split(**inputs).logits[:, 2:], whole(**inputs).logits[:, 2:], atol=1e-4, rtol=1e-4)
    greedy = {"max_new_tokens": 5, "do_sample": False}
    assert torch.equal(split.generate(**inputs, **greedy), whole.generate(**inputs, **greedy))


def test_a_static_cache_fits_the_ranks_own_heads(rank):
    whole, tokens = random_model(*CONFIGS[2]), torch.randint(1, 101, (1, 7))
    split = sley.torch.shard(copy.deepcopy(whole))
    options = {"cache_implementation": "static", "prefill_chunk_size": 3, "max_new_tokens": 3}
    assert torch.equal(split.generate(tokens, **options), whole.generate(tokens, **options))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_models_are_close_and_the_same_on_all_ranks(rank, size, dtype):
    whole = random_model(*CONFIGS[2])
    tokens = torch.randint(101, (1, 9))
    logits = sley.torch.shard(copy.deepcopy(whole).to(dtype))(tokens).logits
    assert_close(logits.float(), whole(tokens).logits, atol=0.1, rtol=0)
    everyones = [torch.empty_like(logits) for _ in range(size)]
    dist.all_gather(everyones, logits)
    assert all(torch.equal(logits, theirs) for theirs in everyones)


@pytest.mark.parametrize("config", [CONFIGS[1], CONFIGS[3], CONFIGS[9]])
def test_formats_trade_bits_for_error(rank, config):
    whole, tokens = random_model(*config).bfloat16(), torch.randint(101, (1, 9))

    def logits(**options):
        return sley.torch.shard(copy.deepcopy(whole), **options)(tokens).logits.float()

    plain = logits(weights="plain", head="plain")
    assert torch.equal(logits(weights="lossless", head="lossless"), plain)
    fine, coarse = logits(weights="int8", head="int8"), logits(weights="int4", block=32)
    assert 0 < (fine - plain).norm() < (coarse - plain).norm() < plain.norm() / 2
    assert (fine - plain).norm() < plain.norm() / 10


def test_the_head_stays_exact_and_the_floats_are_freed(rank):
    model = random_model(*CONFIGS[2])
    matrices = [it for name, it in model.named_parameters() if it.ndim > 1 and "embed" not in name]
    matrices = [weakref.ref(it.untyped_storage()) for it in matrices]
    sley.torch.shard(model, weights="int4")
    assert "int4" in repr(model.model.layers[0].mlp) and "plain" in repr(model.lm_head)
    assert not any(storage() is not None for storage in matrices)


def test_a_format_that_cannot_be_had_changes_nothing(rank):
    model = random_model(*CONFIGS[2])
    model.model.layers[1].mlp.up_proj.weight.data[-1, -1] = math.nan
    before = repr(model)
    refused = {
        "up_proj.weight has an infinity or a NaN": {"weights": "int8"},
        "bf16": {"head": "lossless"},
        "multiple of 32": {"weights": "int4", "block": 100},
        "not one of": {"weights": "fp4"},
    }
    for text, options in refused.items():
        with pytest.raises(ValueError, match=text):
            sley.torch.shard(model, **options)
    assert repr(model) == before


def test_ranks_sample_alike_whatever_their_seeds(rank, size):
    model = random_model(*CONFIGS[0])
    torch.manual_seed(rank)
    tokens = sley.torch.shard(model).generate(torch.tensor([[1]]), do_sample=True, max_new_tokens=8)
    total = tokens.clone()
    dist.all_reduce(total)
    assert torch.equal(total, size * tokens)


def test_a_base_model_on_a_subgroup_compiles(rank):
    group = dist.new_group([0, 1])
    whole, tokens = random_model(*CONFIGS[7], AutoModel), torch.randint(101, (1, 4))
    if rank < 2:
        split = torch.compile(
            sley.torch.shard(copy.deepcopy(whole), group), fullgraph=True, backend="eager"
        )
        with torch.no_grad():
            assert_close(split(tokens, use_cache=False)[0], whole(tokens)[0], atol=1e-4, rtol=1e-4)
    dist.barrier()


class Linear(torch.nn.Module):
    """Named as PEFT's adapters are."""


def test_a_refusal_on_one_rank_is_named_on_the_others(rank):
    model = random_model(*CONFIGS[0])
    with pytest.raises(ValueError if rank == 1 else sley.PeerError, match="float64"):
        sley.torch.shard(model.double() if rank == 1 else model, dist.new_group())


def test_refusals_name_the_cause(rank):
    adapted = random_model(*CONFIGS[2])
    adapted.model.layers[1].self_attn.q_proj = Linear()
    refused = {
        "merge adapters": adapted,
        'this OPTForCausalLM: its type "opt"': random_model("opt", SIZES | {"ffn_dim": 8}),
        "no Hugging Face model": torch.nn.Linear(2, 2),
        "sharded already": sley.torch.shard(random_model(*CONFIGS[0])),
        "torch.float64": random_model(*CONFIGS[0]).double(),
        '"gelu"': random_model("llama", CONFIGS[2][1] | {"hidden_act": "gelu"}),
    }
    for text, model in refused.items():
        with pytest.raises(ValueError, match=text):
            sley.torch.shard(model)


def test_every_head_counts_once_and_keeps_its_key():
    for keys, served, size in torch.cartesian_prod(
        *map(torch.arange, (1, 1, 1), (6, 6, 13))
    ).tolist():
        counted = []
        for own in (heads_of(rank, size, keys * served, keys) for rank in range(size)):
            queries, own_keys = range(keys * served)[own.queries], range(keys)[own.keys]
            repeats = len(queries) // len(own_keys)
            assert [q // served for q in queries] == [k for k in own_keys for _ in range(repeats)]
            counted += queries if own.counts else []
        assert counted == list(range(keys * served))

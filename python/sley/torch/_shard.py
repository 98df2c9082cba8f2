"""Sharding a Hugging Face model. Its own code keeps running attention, on fewer heads."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sley.distributed import communicator
from sley.torch._blocks import RMSNorm, Shard, SharedTokens
from sley.torch._group import Group, Place, length, place_in
from sley.torch._heads import heads_of
from sley.torch._linear import ColumnParallelLinear

Model = TypeVar("Model", bound=nn.Module)
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# In full, since PEFT's adapters and PyTorch's quantized layers are called Linear too.
_PLAIN_LAYERS = ("torch.nn.modules.linear.Linear", "transformers.pytorch_utils.Conv1D")


def _features(heads: slice, head_dim: int) -> slice:
    return slice(heads.start * head_dim, heads.stop * head_dim)


def _matrix(layer: Any) -> Tensor:
    """As [K, N], which is how GPT-2's Conv1D stores it."""
    weight: Tensor = layer.weight
    return weight.T if isinstance(layer, nn.Linear) else weight


def _columns(place: Place, *parts: tuple[Any, slice], swiglu: bool = False) -> Shard:
    """The given output features of some layers, side by side."""
    weights = [_matrix(layer)[:, own] for layer, own in parts]
    weight = torch.cat([part.T for part in weights]).T if len(parts) > 1 else weights[0]
    biases = [layer.bias[own] for layer, own in parts if layer.bias is not None]
    return Shard(place, weight, torch.cat(biases) if biases else None, swiglu=swiglu)


def _rows(place: Place, layer: Any, own: slice, counts: bool = True) -> Shard:
    weight = _matrix(layer)[own]
    return Shard(place, weight if counts else torch.zeros_like(weight), layer.bias, sums=True)


def _shard_gpt2(place: Place, base: Any) -> None:
    for block in base.h:
        attention, mlp = block.attn, block.mlp
        heads = heads_of(place.rank, place.size, attention.num_heads, attention.num_heads)
        own, width = _features(heads.queries, attention.head_dim), attention.split_size
        thirds = [slice(own.start + i * width, own.stop + i * width) for i in range(3)]
        attention.c_attn = _columns(place, *((attention.c_attn, third) for third in thirds))
        attention.c_proj = _rows(place, attention.c_proj, own, heads.counts)
        attention.num_heads, attention.split_size = length(heads.queries), length(own)
        hidden = place.share(mlp.c_fc.nf)
        mlp.c_fc, mlp.c_proj = _columns(place, (mlp.c_fc, hidden)), _rows(place, mlp.c_proj, hidden)


def _shard_attention(place: Place, attention: Any) -> None:
    head_dim = attention.head_dim
    totals = attention.q_proj.out_features // head_dim, attention.k_proj.out_features // head_dim
    heads = heads_of(place.rank, place.size, *totals)
    queries, keys = _features(heads.queries, head_dim), _features(heads.keys, head_dim)
    attention.q_proj = _columns(place, (attention.q_proj, queries))
    attention.k_proj = _columns(place, (attention.k_proj, keys))
    attention.v_proj = _columns(place, (attention.v_proj, keys))
    attention.o_proj = _rows(place, attention.o_proj, queries, heads.counts)
    attention.num_key_value_groups = length(queries) // length(keys)


def _sharded_mlp(place: Place, mlp: Any) -> nn.Module:
    hidden = place.share(mlp.gate_proj.out_features)
    first = _columns(place, (mlp.gate_proj, hidden), (mlp.up_proj, hidden), swiglu=True)
    return nn.Sequential(first, _rows(place, mlp.down_proj, hidden))


def _replace_norms(place: Place, base: nn.Module) -> None:
    for parent in list(base.modules()):
        for name, child in parent.named_children():
            if type(child).__name__.endswith("RMSNorm"):
                old: Any = child
                setattr(parent, name, RMSNorm(place, old.weight, old.variance_epsilon))


def _shard_llama(place: Place, base: Any) -> None:
    _replace_norms(place, base)
    for layer in base.layers:
        _shard_attention(place, layer.self_attn)
        mlp = layer.mlp
        if not hasattr(mlp, "experts"):
            layer.mlp = _sharded_mlp(place, mlp)
            continue
        mlp.experts = SharedTokens(place, mlp.experts.gate_up_proj, mlp.experts.down_proj)
        if hasattr(mlp, "shared_expert"):
            mlp.shared_expert = _sharded_mlp(place, mlp.shared_expert)


_FAMILIES: dict[str, Callable[[Place, Any], None]] = {"gpt2": _shard_gpt2} | dict.fromkeys(
    ["llama", "mistral", "qwen2", "qwen3", "mixtral", "qwen2_moe", "qwen3_moe"], _shard_llama
)


def _objection(model: Any) -> str | None:
    """Found before anything is changed."""
    config = getattr(model, "config", None)
    family = getattr(config, "model_type", None)
    if config is None or family not in _FAMILIES:
        what = f'its type "{family}" is not one of' if family else "it is no Hugging Face model of"
        return f"{what} {', '.join(_FAMILIES)}"
    if getattr(config, "add_cross_attention", False):
        return "it has cross-attention"
    if getattr(config, "hidden_act", "silu") not in ("silu", "swish"):
        return f'its activation is "{config.hidden_act}", not "silu"'
    for name, module in model.named_modules():
        if isinstance(module, Shard):
            return "it is sharded already"
        if name.endswith(".experts") and not hasattr(module, "gate_up_proj"):
            return "its experts are not laid out as in transformers 5"
        kind = f"{type(module).__module__}.{type(module).__name__}"
        if name.endswith(("_proj", "c_attn", "c_fc")) and kind not in _PLAIN_LAYERS:
            return f"{name} is a {kind}; merge adapters and dequantize first"
    for name, weight in model.named_parameters():
        if type(weight) is not nn.Parameter or not weight.is_cpu or weight.dtype not in _DTYPES:
            found = f"{type(weight).__name__} of {weight.dtype} on {weight.device}"
            return f"{name} is a {found}, not plain fp32, fp16 or bf16 on the CPU"
    return None


def shard(model: Model, group: Group = None) -> Model:
    """Split a Hugging Face model between the ranks, in place, for inference on the CPU.

    A collective. All ranks pass the same model, in its final dtype, and then the same inputs; all
    get the same outputs. So that they also sample alike, each takes the state of rank 0's default
    random generator. Raises `ValueError`, with the model unchanged, if it cannot be sharded.
    """
    if objection := _objection(model):
        reason = f"sley cannot shard this {type(model).__name__}: {objection}"
        with contextlib.suppress(ValueError):  # there may be no group to tell
            communicator(group).refuse(reason)
        raise ValueError(reason)
    place = place_in(group)
    random_state = torch.get_rng_state()
    communicator(group).broadcast(random_state, root=0)
    torch.set_rng_state(random_state)

    whole: Any = model.eval().requires_grad_(False)
    _FAMILIES[whole.config.model_type](place, whole.base_model)
    # generate() would size a static cache by the config's heads; None leaves that to the keys.
    whole._get_static_cache_init_shape = lambda: None
    if isinstance(getattr(whole, "lm_head", None), nn.Linear):
        head = ColumnParallelLinear.from_linear(whole.lm_head, gather_output=True, group=group)
        whole.lm_head = head.pack()
    return model

"""Sharding a Hugging Face model. Its own code keeps running attention, on fewer heads."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import sley
from sley.distributed import communicator
from sley.torch._blocks import RMSNorm, Shard, SharedTokens
from sley.torch._group import Group, Place, length, place_in
from sley.torch._heads import heads_of
from sley.torch._linear import ColumnParallelLinear
from sley.torch._packed import PackedMatmul, PackedMLP, Packing
from sley.torch._weights import DTYPES

Model = TypeVar("Model", bound=nn.Module)
# In full, since PEFT's adapters and PyTorch's quantized layers are called Linear too.
_PLAIN_LAYERS = ("torch.nn.modules.linear.Linear", "transformers.pytorch_utils.Conv1D")


def _features(heads: slice, head_dim: int) -> slice:
    return slice(heads.start * head_dim, heads.stop * head_dim)


def _matrix(layer: Any) -> Tensor:
    """As [K, N], which is how GPT-2's Conv1D stores it."""
    weight: Tensor = layer.weight
    return weight.T if isinstance(layer, nn.Linear) else weight


def _columns(
    place: Place, packing: Packing, *parts: tuple[Any, slice], swiglu: bool = False
) -> PackedMatmul:
    """The given output features of some layers, side by side."""
    weights = [_matrix(layer)[:, own] for layer, own in parts]
    weight = torch.cat([part.T for part in weights]).T if len(parts) > 1 else weights[0]
    biases = [layer.bias[own] for layer, own in parts if layer.bias is not None]
    bias = torch.cat(biases) if biases else None
    return PackedMatmul(place.group, packing, weight, bias, swiglu=swiglu)


def _rows(
    place: Place, packing: Packing, layer: Any, own: slice, counts: bool = True
) -> PackedMatmul:
    """The given input features of a layer, with the sum over ranks."""
    weight = _matrix(layer)[own] if counts else torch.zeros_like(_matrix(layer)[own])
    bias = layer.bias.clone() if layer.bias is not None and place.rank == 0 else None
    return PackedMatmul(place.group, packing, weight, bias, sley.Collective.ALLREDUCE)


def _shard_gpt2(place: Place, packing: Packing, base: Any) -> None:
    for block in base.h:
        attention, mlp = block.attn, block.mlp
        heads = heads_of(place.rank, place.size, attention.num_heads, attention.num_heads)
        own, width = _features(heads.queries, attention.head_dim), attention.split_size
        thirds = [slice(own.start + i * width, own.stop + i * width) for i in range(3)]
        parts = [(attention.c_attn, third) for third in thirds]
        attention.c_attn = Shard(_columns(place, packing, *parts))
        attention.c_proj = Shard(_rows(place, packing, attention.c_proj, own, heads.counts))
        attention.num_heads, attention.split_size = length(heads.queries), length(own)
        hidden = place.share(mlp.c_fc.nf)
        mlp.c_fc = Shard(_columns(place, packing, (mlp.c_fc, hidden)))
        mlp.c_proj = Shard(_rows(place, packing, mlp.c_proj, hidden))


def _shard_attention(place: Place, packing: Packing, attention: Any) -> None:
    head_dim = attention.head_dim
    totals = attention.q_proj.out_features // head_dim, attention.k_proj.out_features // head_dim
    heads = heads_of(place.rank, place.size, *totals)
    queries, keys = _features(heads.queries, head_dim), _features(heads.keys, head_dim)
    attention.q_proj = Shard(_columns(place, packing, (attention.q_proj, queries)))
    attention.k_proj = Shard(_columns(place, packing, (attention.k_proj, keys)))
    attention.v_proj = Shard(_columns(place, packing, (attention.v_proj, keys)))
    attention.o_proj = Shard(_rows(place, packing, attention.o_proj, queries, heads.counts))
    attention.num_key_value_groups = length(queries) // length(keys)


def _sharded_mlp(place: Place, packing: Packing, mlp: Any) -> nn.Module:
    hidden = place.share(mlp.gate_proj.out_features)
    first = _columns(place, packing, (mlp.gate_proj, hidden), (mlp.up_proj, hidden), swiglu=True)
    return Shard(PackedMLP(first, _rows(place, packing, mlp.down_proj, hidden)))


def _replace_norms(place: Place, base: nn.Module) -> None:
    for parent in list(base.modules()):
        for name, child in parent.named_children():
            if type(child).__name__.endswith("RMSNorm"):
                old: Any = child
                setattr(parent, name, RMSNorm(place, old.weight, old.variance_epsilon))


def _shard_llama(place: Place, packing: Packing, base: Any) -> None:
    _replace_norms(place, base)
    for layer in base.layers:
        _shard_attention(place, packing, layer.self_attn)
        mlp = layer.mlp
        if not hasattr(mlp, "experts"):
            layer.mlp = _sharded_mlp(place, packing, mlp)
            continue
        mlp.experts = SharedTokens(place, packing, mlp.experts.gate_up_proj, mlp.experts.down_proj)
        if hasattr(mlp, "shared_expert"):
            mlp.shared_expert = _sharded_mlp(place, packing, mlp.shared_expert)


_FAMILIES: dict[str, Callable[[Place, Packing, Any], None]] = {"gpt2": _shard_gpt2} | dict.fromkeys(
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
        if type(weight) is not nn.Parameter or not weight.is_cpu or weight.dtype not in DTYPES:
            found = f"{type(weight).__name__} of {weight.dtype} on {weight.device}"
            return f"{name} is a {found}, not plain fp32, fp16 or bf16 on the CPU"
    return None


def _objection_to_packing(model: nn.Module, *packings: Packing) -> str | None:
    matrices = {name: weight for name, weight in model.named_parameters() if weight.ndim > 1}
    for dtype in {weight.dtype for weight in matrices.values()}:
        for format, block in packings:
            try:
                sley.PackedWeights(torch.ones(1, 1, dtype=dtype), format=format, block=block)
            except (ValueError, TypeError) as error:
                return str(error)
    if any(packing.format in ("int8", "int4") for packing in packings):
        for name, weight in matrices.items():
            if weight.numel() and not torch.stack(weight.detach().aminmax()).isfinite().all():
                return f"{name} has an infinity or a NaN, which no integer stands for"
    return None


def shard(
    model: Model,
    group: Group = None,
    *,
    weights: sley.WeightFormat = "auto",
    block: sley.Block = None,
    head: sley.WeightFormat = "auto",
) -> Model:
    """Split a Hugging Face model between the ranks, in place, for inference on the CPU.

    A collective. All ranks pass the same model, in its final dtype, and then the same inputs; all
    get the same outputs. So that they also sample alike, each takes the state of rank 0's default
    random generator. Raises `ValueError`, with the model unchanged, if it cannot be sharded.

    `weights` and `block` are for attention, the MLPs and the experts. `head` is the format of
    `lm_head`, whose errors go straight into the logits; it gets `block` too if the two are alike.
    """
    packing = Packing(weights, block)
    head_packing = Packing(head, block if head == weights else None)
    if objection := _objection(model) or _objection_to_packing(model, packing, head_packing):
        reason = f"sley cannot shard this {type(model).__name__}: {objection}"
        with contextlib.suppress(ValueError):  # there may be no group to tell
            communicator(group).refuse(reason)
        raise ValueError(reason)
    place = place_in(group)
    random_state = torch.get_rng_state()
    communicator(group).broadcast(random_state, root=0)
    torch.set_rng_state(random_state)

    whole: Any = model.eval().requires_grad_(False)
    _FAMILIES[whole.config.model_type](place, packing, whole.base_model)
    # generate() would size a static cache by the config's heads; None leaves that to the keys.
    whole._get_static_cache_init_shape = lambda: None
    if isinstance(getattr(whole, "lm_head", None), nn.Linear):
        split = ColumnParallelLinear.from_linear(whole.lm_head, gather_output=True, group=group)
        whole.lm_head = split.pack(head, block=head_packing.block)
    return model

"""The formats of packed weights, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import sley
from numpy.testing import assert_allclose, assert_array_equal
from ranks import on_threads

BF16 = ml_dtypes.bfloat16
LEVELS = {"int8": 255, "int4": 15}
RNG = np.random.default_rng


def unpacked(packed, shape):
    values = np.empty((packed.groups, *shape), np.float32)
    for group, dst in enumerate(values):
        packed.unpack(dst, group)
    return values


def product(comm, x, packed, columns, **options):
    y = np.empty((len(x), columns), np.float32)
    sley.matmul(comm, y, x, packed, **options)
    return y


def exact_rows(seed, rows, k, dtype):
    """Values that any scaling to integers keeps."""
    return RNG(seed).integers(-1, 2, (rows, k)).astype(dtype)


def test_lossless_weights_are_smaller_and_give_the_same_bits(comm):
    weight = RNG(1).normal(0, 0.02, (512, 512)).astype(BF16)
    x = RNG(2).normal(size=(3, 512)).astype(BF16)
    plain, small = (sley.PackedWeights(weight, format=name) for name in ("plain", "lossless"))
    assert (plain.format, small.format) == ("plain", "lossless")
    assert sley.PackedWeights(weight).format in ("plain", "lossless")
    assert 0.7 < small.nbytes / plain.nbytes < 0.85
    assert repr(small) == f"<sley.PackedWeights: 1 group, lossless, {small.nbytes} bytes>"
    assert_array_equal(unpacked(small, weight.shape)[0], weight.astype(np.float32))
    assert_array_equal(product(comm, x, small, 512), product(comm, x, plain, 512))


@pytest.mark.parametrize(("block", "rows"), [(32, 32), (np.int64(64), 64), ("channel", 150)])
@pytest.mark.parametrize("format", LEVELS)
def test_rounding_is_within_half_a_step_of_its_block(format, block, rows):
    sizes = 4.0 ** (np.arange(150) // 32)[:, None]
    weight = (RNG(3).normal(size=(2, 150, 21)) * sizes).astype(np.float32)
    found = unpacked(sley.PackedWeights(weight, format=format, block=block), (150, 21))
    for start in range(0, 150, rows):
        part = weight[:, start : start + rows]
        error = abs(found[:, start : start + rows] - part).max(1) * LEVELS[format] / np.ptp(part, 1)
        assert 0.3 < error.max() < 0.501


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("format", "kind", "low"),
    [("int8", np.int8, -128), ("int8", np.uint8, 0), ("int4", np.int8, -8), ("int4", np.uint8, 0)],
)
def test_ready_made_integers_over_two_ranks(format, kind, low, per_channel):
    integers = RNG(4).integers(low, low + LEVELS[format] + 1, (2, 3, 70, 9)).astype(kind)
    scale, offset = RNG(5).normal(size=(2, 2, 3, 1 if per_channel else 3, 9)).astype(np.float16)
    blocks = np.arange(70) // (70 if per_channel else 32)
    weight = integers * scale[:, :, blocks].astype(float) + offset[:, :, blocks]
    x, rows = np.stack([exact_rows(seed, 5, 70, BF16) for seed in (6, 7)]), np.array([2, 0, 3])
    expected = np.einsum("rmk,rmkn->mn", x.astype(float), weight[:, np.repeat(range(3), rows)])

    def work(comm):
        r = comm.rank
        packed = sley.PackedWeights(
            integers[r],
            format=format,
            block="channel" if per_channel else 32,
            scale=scale[r, :, 0] if per_channel else scale[r],
            offset=list(offset[r]),
            dtype=sley.DType.BF16,
        )
        assert_allclose(unpacked(packed, (70, 9)), weight[r], atol=1e-4)
        y = np.empty((5, 9), np.float32)
        sley.GroupedMatmul(comm, packed).run(y, x[r], rows)
        return y

    first, second = on_threads(2, work)
    assert_array_equal(first, second)
    assert_allclose(first, expected, atol=1e-5 * abs(expected).max())


def test_a_gate_and_its_up_projection_have_their_own_scales(comm):
    gate, up = RNG(8).integers(0, 16, (2, 40, 6)).astype(np.uint8)
    a, b, c, d = RNG(9).normal(0, 0.05, (4, 6)).astype(np.float32)
    packed = sley.PackedWeights(
        gate, up=up, format="int4", block="channel", scale=a, offset=b, up_scale=c, up_offset=d
    )
    both, x = np.hstack([gate * a + b, up * c + d]), exact_rows(10, 3, 40, np.float32)
    assert_allclose(unpacked(packed, (40, 12))[0], both, atol=1e-6)
    first, second = np.hsplit(x @ both, 2)
    options = {"collective": sley.Collective.LOCAL, "activation": sley.Activation.SWIGLU}
    expected = first / (1 + np.exp(-first)) * second
    assert_allclose(product(comm, x, packed, 6, **options), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "int3"}, "not one of auto, plain, lossless, int8, int4"),
        ({"format": "lossless"}, "bf16"),
        ({"format": "int4", "block": 48}, "multiple of 32"),
        ({"format": "int4", "block": -1}, "multiple of 32"),
        ({"format": "int4", "block": "row"}, '"channel"'),
        ({"block": 32}, "block"),
        ({"format": "int8", "scale": [np.ones(4, "f")] * 3}, "3 arrays, but there are 2 groups"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(sley.InvalidArgumentError, match=message):
        sley.PackedWeights(np.ones((2, 8, 4), np.float32), **options)


def test_unpacking_needs_the_right_room_and_group():
    packed = sley.PackedWeights(np.ones((8, 4), np.float32), format="int8")
    for dst, group in (np.empty((4, 8), "f"), 0), (np.empty((8, 4)), 0), (np.empty((8, 4), "f"), 1):
        with pytest.raises(sley.InvalidArgumentError):
            packed.unpack(dst, group)

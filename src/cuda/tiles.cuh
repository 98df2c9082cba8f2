/* The fused operator's job for an allreduce: it adds the bias to a batch of fp32 partial sums, and
 * rounds their total into y. A unit is four columns of a row, so a 16-bit result is half a unit. */
#ifndef SLEY_CUDA_TILES_CUH
#define SLEY_CUDA_TILES_CUH

#include "cuda/combine.cuh"

namespace
{

struct Spot {
    const sley_device_tile &tile;
    uint32_t row;
    int col;
};

__device__ inline Spot locate(const sley_tiles_args &args, int64_t index)
{
    int t = 0;
    for (int step = SLEY_BATCH_TILES / 2; step > 0 && args.count > 1; step /= 2) {
        if (t + step < args.count && args.tiles[t + step].first_unit <= index)
            t += step;
    }
    const sley_device_tile &tile = args.tiles[t];
    uint32_t within = (uint32_t)(index - tile.first_unit);
    uint32_t row = within / (uint32_t)tile.row_units;
    return {tile, row, (int)(within - row * tile.row_units) * 4};
}

__device__ __noinline__ Unit add_bias(const sley_tiles_args &args, int64_t index, Unit unit)
{
    const Spot spot = locate(args, index);
    const sley_device_tile &tile = spot.tile;
    UNROLL
    for (int c = 0; c < 4; c++) {
        if (!tile.bias || spot.col + c >= tile.cols)
            continue;
        const char *at = tile.bias + (spot.col + c) * tile.bias_step;
        float bias = tile.bias_dtype == SLEY_F32 ? __uint_as_float(__ldg((const unsigned *)at))
                     : tile.bias_dtype == SLEY_F16
                         ? widen(__ldg((const unsigned short *)at), SLEY_F16)
                         : widen(__ldg((const unsigned short *)at), SLEY_BF16);
        unit.word[c] = __float_as_uint(__uint_as_float(unit.word[c]) + bias);
    }
    return unit;
}

__device__ __noinline__ void store_result(const sley_tiles_args &args, int64_t index, Unit result)
{
    const Spot spot = locate(args, index);
    const sley_device_tile &tile = spot.tile;
    char *at = tile.y + spot.row * tile.y_row_step + spot.col * tile.y_col_step;
    const bool wide = args.y_dtype == SLEY_F32;
    const bool dense = spot.col + 4 <= tile.cols && tile.y_col_step == (wide ? 4 : 2) &&
                       (uintptr_t)at % (wide ? 16 : 8) == 0;
    if (dense && wide) {
        store_unit(at, 0, result);
    } else if (dense) {
        __stcg((uint2 *)at, uint2{result.word[0], result.word[1]});
    } else {
        UNROLL
        for (int c = 0; c < 4; c++) {
            if (spot.col + c < tile.cols && wide)
                __stcg((unsigned *)(at + c * tile.y_col_step), result.word[c]);
            else if (spot.col + c < tile.cols)
                __stcg((unsigned short *)(at + c * tile.y_col_step),
                       (unsigned short)(result.word[c / 2] >> c % 2 * 16));
        }
    }
}

struct Tiles {
    const sley_tiles_args &args;

    __device__ Unit load(int64_t index) const
    {
        Unit unit = load_unit(args.partials, index);
        return args.has_bias ? add_bias(args, index, unit) : unit;
    }

    __device__ Unit finish(const Sources &sources, int ranks) const
    {
        Unit sum = sum_units<SLEY_F32>(sources, ranks);
        if (args.y_dtype == SLEY_F32)
            return sum;
        Unit halves = {};
        UNROLL
        for (int c = 0; c < 4; c++) {
            float value = __uint_as_float(sum.word[c]);
            uint32_t half =
                args.y_dtype == SLEY_F16 ? narrow(value, SLEY_F16) : narrow(value, SLEY_BF16);
            halves.word[c / 2] |= half << c % 2 * 16;
        }
        return halves;
    }

    __device__ void store(int64_t index, Unit result) const
    {
        store_result(args, index, result);
    }

    __device__ void send(char *slot, int64_t index, Unit result) const
    {
        if (args.y_dtype == SLEY_F32)
            store_unit(slot, index, result);
        else
            __stcg((uint2 *)slot + index, uint2{result.word[0], result.word[1]});
    }

    __device__ Unit receive(const char *slot, int64_t index) const
    {
        if (args.y_dtype == SLEY_F32)
            return load_unit(slot, index);
        uint2 halves = __ldcg((const uint2 *)slot + index);
        return {{halves.x, halves.y, 0, 0}};
    }
};

} // namespace

#endif

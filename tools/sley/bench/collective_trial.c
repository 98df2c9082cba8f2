#include "bench/collective_trial.h"

#include <string.h>

/* Inputs repeat after this many elements. It is prime, so a misplaced chunk or block shows. */
#define PERIOD 4099
#define PAGE 4096

/* Small whole numbers, which every type holds, and whose sum in fp32 is exact in any order. */
static float input_of(int rank, int64_t index)
{
    uint64_t bits = (uint64_t)(index % PERIOD * SLEY_MAX_RANKS + rank + 1) * 0x9e3779b97f4a7c15;
    return (float)((bits ^ bits >> 31) * 0x9e3779b97f4a7c15 >> 58) - 32;
}

static int64_t blocks_of(const struct collective_trial *trial, bool has_blocks)
{
    return has_blocks ? sley_comm_size(trial->comm) : 1;
}

sley_status collective_trial_open(struct collective_trial *trial, struct pool *pool, int64_t bytes,
                                  bool in_window)
{
    int rank = sley_comm_rank(trial->comm);
    trial->room = (bytes / PAGE + 1) * PAGE;
    if (in_window) {
        sley_window *window = NULL;
        sley_status st = sley_window_create(&window, trial->comm, 2 * trial->room, NULL);
        if (st != SLEY_OK)
            return st;
        trial->memory = sley_window_data(window, rank);
    } else {
        trial->memory = pool_alloc(pool, 2, trial->room);
    }
    trial->pattern = pool_alloc(pool, PERIOD, sley_dtype_size(trial->dtype));
    trial->counts = pool_alloc(pool, sley_comm_size(trial->comm), sizeof(size_t));
    if (!trial->memory || !trial->pattern || !trial->counts)
        return SLEY_ENOMEM;
    float values[PERIOD];
    for (int i = 0; i < PERIOD; i++)
        values[i] = input_of(rank, i);
    return sley_convert(trial->pattern, trial->dtype, values, SLEY_F32, PERIOD);
}

int64_t collective_trial_shape(struct collective_trial *trial, int64_t bytes, bool in_place)
{
    const struct collective *collective = trial->collective;
    int64_t size = (int64_t)sley_dtype_size(trial->dtype);
    int64_t blocks = blocks_of(trial, collective->src_blocks || collective->dst_blocks);
    int64_t count = bytes / size / blocks;
    trial->count = count;
    for (int r = 0; r < sley_comm_size(trial->comm); r++)
        trial->counts[r] = count;
    int64_t own_block = sley_comm_rank(trial->comm) * count * size;
    trial->src = trial->memory;
    trial->dst = in_place ? trial->memory : trial->memory + trial->room;
    if (in_place && collective->dst_blocks && !collective->src_blocks)
        trial->src += own_block;
    if (in_place && collective->src_blocks && !collective->dst_blocks)
        trial->dst += own_block;
    return count * size * blocks;
}

void collective_trial_rewrite(const struct collective_trial *trial)
{
    if (trial->collective->origin == FROM_ROOT && sley_comm_rank(trial->comm) != trial->root)
        return;
    int64_t size = (int64_t)sley_dtype_size(trial->dtype);
    int64_t bytes = (int64_t)trial->count * size * blocks_of(trial, trial->collective->src_blocks);
    for (int64_t done = 0; done < bytes; done += PERIOD * size)
        memcpy(trial->src + done, trial->pattern, min64(PERIOD * size, bytes - done));
}

static float expected(const struct collective_trial *trial, int block, int64_t index)
{
    int rank = sley_comm_rank(trial->comm);
    int ranks = sley_comm_size(trial->comm);
    index += trial->collective->src_blocks ? rank * (int64_t)trial->count : 0;
    if (trial->collective->origin == FROM_BLOCK)
        return input_of(block, index);
    if (trial->collective->origin == FROM_ROOT)
        return input_of(trial->root, index);
    if (trial->collective->origin == FROM_NEIGHBOUR)
        return input_of((rank + ranks - 1) % ranks, index);
    float result = input_of(0, index);
    for (int r = 1; r < ranks; r++) {
        float value = input_of(r, index);
        if (trial->op == SLEY_SUM)
            result += value;
        else if ((trial->op == SLEY_MAX) == (value > result))
            result = value;
    }
    return result;
}

static sley_status check_block(const struct collective_trial *trial, int block, int64_t *wrong)
{
    int64_t count = (int64_t)trial->count;
    size_t size = sley_dtype_size(trial->dtype);
    float values[PERIOD];
    char want[sizeof values];
    for (int64_t i = 0; i < min64(count, PERIOD); i++)
        values[i] = expected(trial, block, i);
    sley_status st = sley_convert(want, trial->dtype, values, SLEY_F32, min64(count, PERIOD));
    for (int64_t done = 0; st == SLEY_OK && done < count; done += PERIOD) {
        const char *got = trial->dst + (block * count + done) * size;
        int64_t length = min64(count - done, PERIOD);
        if (memcmp(got, want, length * size) == 0)
            continue;
        for (int64_t i = 0; i < length; i++)
            *wrong += memcmp(got + i * size, want + i * size, size) != 0;
    }
    return st;
}

sley_status collective_trial_check(const struct collective_trial *trial, int64_t *wrong)
{
    const struct collective *collective = trial->collective;
    int64_t blocks = blocks_of(trial, collective->dst_blocks);
    memset(trial->dst, 0xff, blocks * trial->count * sley_dtype_size(trial->dtype)); /* NaNs */
    collective_trial_rewrite(trial);
    sley_status st = collective->call(trial);
    bool has_result = !collective->to_root || sley_comm_rank(trial->comm) == trial->root;
    *wrong = 0;
    for (int block = 0; st == SLEY_OK && has_result && block < blocks; block++)
        st = check_block(trial, block, wrong);
    return st == SLEY_OK ? sley_allreduce(trial->comm, wrong, wrong, 1, SLEY_I64, SLEY_SUM, NULL)
                         : st;
}

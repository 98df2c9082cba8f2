/* Every collective on device buffers, bit for bit against the model that the host's tests use. */
#include "collective/calls.h"
#include "collective/model.h"
#include "cuda/harness.h"
#include "support/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_RANKS 9
#define GUARD 32
#define UNTOUCHED 0x5a

/* The same on all ranks. */
struct trial {
    enum kind kind;
    sley_dtype dtype;
    int op, root;
    size_t count;
    sley_algorithm algorithm;
    uint64_t salt;
};

/* Elements of a buffer, as counts and offsets for each rank. */
struct side {
    size_t counts[MAX_RANKS], offsets[MAX_RANKS];
    size_t length;
};

/* The elements that `from` gives `to`. */
static size_t count_of(const struct trial *trial, int from, int to)
{
    uint64_t state = trial->salt + (trial->kind == ALLGATHERV ? 0 : 16 * to) +
                     (trial->kind == REDUCE_SCATTERV ? 0 : from);
    if (misses_root(trial->kind, trial->root, from, to))
        return 0;
    return is_v(trial->kind) ? random_bits(&state) % (trial->count + 1) : trial->count;
}

static struct side side_of(const struct trial *trial, int rank, int ranks, bool is_dst)
{
    enum kind kind = trial->kind;
    bool each = is_dst ? kind >= ALLGATHER && kind <= GATHER : has_parts(kind);
    struct side side = {0};
    for (int r = 0; r < ranks; r++) {
        side.counts[r] = is_dst ? count_of(trial, r, rank) : count_of(trial, rank, r);
        side.offsets[r] = each ? side.length + (is_v(trial->kind) ? 3 : 0) : 0;
        if (side.offsets[r] + side.counts[r] > side.length)
            side.length = side.offsets[r] + side.counts[r];
    }
    return side;
}

static void expect(char *dst, const struct rank *self, const struct trial *trial,
                   const struct side *in)
{
    size_t size = sley_dtype_size(trial->dtype);
    for (int from = 0; from < (trial->kind <= REDUCE_SCATTERV ? 1 : self->size); from++) {
        size_t first = side_of(trial, from, self->size, false).offsets[self->rank];
        char *block = dst + in->offsets[from] * size;
        if (trial->kind > REDUCE_SCATTERV)
            model_input(block, trial->dtype, trial->salt, from, first, in->counts[from]);
        for (size_t i = 0; trial->kind <= REDUCE_SCATTERV && i < in->counts[from]; i++)
            model_reduce(block + i * size, trial->dtype, trial->op, trial->salt, self->size,
                         first + i);
    }
}

/* Both buffers lie in one image of device memory, all of which is compared. Each rank picks its own
 * alignments, and whether to work in place. */
static void run_trial(struct rank *self, const struct trial *trial)
{
    uint64_t state = trial->salt ^ (uint64_t)self->rank << 32;
    size_t size = sley_dtype_size(trial->dtype);
    struct side in = side_of(trial, self->rank, self->size, true);
    struct side out = side_of(trial, self->rank, self->size, false);
    size_t src = GUARD + (random_bits(&state) % 3 ? 0 : random_bits(&state) % 16);
    size_t dst = (src + out.length * size) / 16 * 16 + GUARD +
                 (random_bits(&state) % 3 ? 0 : random_bits(&state) % 16);
    size_t bytes = dst + in.length * size + GUARD;
    if (random_bits(&state) % 3 == 0 && !is_v(trial->kind)) {
        if (in.length <= out.length)
            dst = src + (in.length < out.length ? out.offsets[self->rank] * size : 0);
        else
            src = dst + in.offsets[self->rank] * size;
    }
    char *wanted = malloc(2 * bytes);
    CHECK(wanted);
    memset(wanted, UNTOUCHED, bytes);
    model_input(wanted + src, trial->dtype, trial->salt, self->rank, 0, out.length);
    self->used = 0;
    char *image = take(self, bytes);
    upload(self, image, wanted, bytes);

    sley_op op = model_make_op(self->comm, trial->op, trial->dtype);
    CHECK_OK(sley_comm_force(self->comm,
                             &(sley_choice){sizeof(sley_choice), .algorithm = trial->algorithm}));
    struct call call = {trial->kind,  image + dst, in.counts,   in.offsets,
                        image + src,  out.counts,  out.offsets, trial->count,
                        trial->dtype, op,          trial->root};
    CHECK_OK(make_call(self->comm, &call, self->stream));
    if (trial->op > SLEY_BXOR)
        CHECK_OK(sley_op_destroy(self->comm, op));
    expect(wanted + dst, self, trial, &in);
    CHECK_OK(sley_stream_wait(self->stream, SLEY_TIMEOUT_NEVER));
    download(self, wanted + bytes, image, bytes);
    if (memcmp(wanted, wanted + bytes, bytes) != 0)
        fprintf(stderr, "rank %d of %s: kind %d, %zu x %s, op %d, algorithm %d\n", self->rank,
                self->job->devices, trial->kind, trial->count, sley_dtype_name(trial->dtype),
                trial->op, trial->algorithm);
    CHECK(memcmp(wanted, wanted + bytes, bytes) == 0);
    free(wanted);
}

static const sley_algorithm algorithms[] = {SLEY_ALGORITHM_FLAG_IN_LINE, SLEY_ALGORITHM_ONE_SHOT,
                                            SLEY_ALGORITHM_TWO_SHOT_PUT, SLEY_ALGORITHM_AUTO};

static void every_kind(struct rank *self)
{
    uint64_t state = self->job->seed;
    for (int i = 0; i < (ON_STANDIN ? 1 : 8) * (KINDS + 3); i++) {
        int kind = i % (KINDS + 3);
        struct trial trial = {kind < KINDS ? kind : ALLREDUCE,
                              (sley_dtype)random_between(&state, SLEY_F32, SLEY_F8E5M2),
                              SLEY_SUM,
                              (int)random_between(&state, 0, self->size - 1),
                              random_between(&state, 0, random_bits(&state) % 4 ? 700 : 3),
                              algorithms[i % COUNT(algorithms)],
                              random_bits(&state)};
        do
            trial.op = (int)random_between(&state, SLEY_SUM, MODEL_CUSTOM);
        while (!model_allows(trial.op, trial.dtype));
        run_trial(self, &trial);
    }
}

/* The model's inputs repeat after 4099 elements, of which a few are NaNs and the like. */
static void every_type_and_op(struct rank *self)
{
    int done = 0;
    for (sley_dtype dtype = SLEY_F32; dtype <= SLEY_F8E5M2; dtype++) {
        for (int op = SLEY_SUM; op <= SLEY_BXOR; op++) {
            bool real = dtype <= SLEY_F64 || dtype >= SLEY_F8E4M3;
            if (model_allows(op, dtype))
                run_trial(self, &(struct trial){ALLREDUCE, dtype, op, 0, real ? 2000 : 100,
                                                algorithms[done++ % 3], 77 * op + dtype});
        }
    }
}

/* Longer than the staging, the lines and the pinned buffer. */
static void several_steps(struct rank *self)
{
    size_t count = (size_t)self->job->seed;
    for (size_t i = 0; i < (self->job->no_kernels ? 1 : 3); i++)
        run_trial(self, &(struct trial){ALLREDUCE, SLEY_I64, SLEY_SUM, 0, count, algorithms[i], i});
    run_trial(self, &(struct trial){ALLTOALL, SLEY_I64, SLEY_SUM, 0, count / 2, 0, 5});
    run_trial(self, &(struct trial){REDUCE_SCATTER, SLEY_I64, SLEY_MAX, 0, count / 2, 0, 6});
}

void test_collectives(void)
{
    static const struct job jobs[] = {
        {"0", .seed = 1},
        {"00", .seed = 2},
        {"01201", .seed = 3},
        {"00112201", .seed = 4},
        {"012", .processes = true, .seed = 5},
        {"000", .no_kernels = true, .seed = 6},
        {"03", .processes = true, .seed = 7}, /* no peer access */
        {"000111222", .seed = 8},             /* more ranks than the kernels take */
    };
    for (size_t i = 0; i < COUNT(jobs); i++)
        run_job(jobs[i], every_kind);
    run_job((struct job){"012", .seed = 0}, every_type_and_op);
    run_job((struct job){"01", .pool_bytes = 4 << 20, .seed = 80001}, several_steps);
    run_job((struct job){"00", .no_kernels = true, .pool_bytes = 4 << 20, .seed = 80001},
            several_steps);
    if (!ON_STANDIN)
        run_job((struct job){"0123", .staging_bytes = 32 << 20, .pool_bytes = 256 << 20,
                             .seed = 5000003},
                several_steps);
}

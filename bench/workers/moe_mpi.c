/* Dispatch and combine on two ranks, as a permutation and MPI_Alltoallv. A rank's rows for its own
 * experts never pass through MPI, and the weighted sum is one vectorised pass.
 *
 * Words: the problem; then "rows" to send a row for each choice, or "tokens" to send a token once
 * however many of the peer's experts it chose; then "cached" or "streamed" stores. */
#include "moe_problem.h"

#include <emmintrin.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TOP_K 16
#define BLOCK 64 /* elements; it divides the hidden size */

struct moe_task {
    struct moe_problem problem;
    bool once, streamed;
    MPI_Datatype row;
    int32_t *ids[2];    /* of each rank */
    int32_t *row_of[2]; /* for each of their choices, the row here, or -1 */
    int32_t *next;      /* for each local expert */
    uint16_t *outbox, *inbox;
};

static void copy_row(const struct moe_task *self, uint16_t *dst, int64_t to, const uint16_t *src,
                     int64_t from)
{
    int64_t hidden = self->problem.hidden;
    dst += to * hidden;
    src += from * hidden;
    if (!self->streamed) {
        memcpy(dst, src, (size_t)hidden * sizeof *dst);
        return;
    }
    for (int64_t i = 0; i < hidden; i += BLOCK) {
        for (int j = 0; j < BLOCK; j += 8)
            _mm_stream_si128((void *)(dst + i + j), _mm_load_si128((const void *)(src + i + j)));
    }
}

static void exchange(const struct moe_task *self, int sent, int received)
{
    int peer = 1 - worker_rank();
    int sends[2] = {0};
    int receives[2] = {0};
    const int starts[2] = {0};
    sends[peer] = sent;
    receives[peer] = received;
    _mm_sfence();
    MPI_Alltoallv(self->outbox, sends, starts, self->row, self->inbox, receives, starts, self->row,
                  MPI_COMM_WORLD);
}

/* A counting sort of both ranks' choices by local expert. */
static void find_rows(struct moe_task *self)
{
    const struct moe_problem *p = &self->problem;
    int choices = (int)(p->tokens * p->top_k);
    int32_t local = (int32_t)p->experts / 2;
    int32_t first = worker_rank() * local;
    MPI_Allgather(p->ids, choices, MPI_INT32_T, self->ids[0], choices, MPI_INT32_T, MPI_COMM_WORLD);
    memset(self->next, 0, (size_t)(local + 1) * sizeof *self->next);
    for (int i = 0; i < 2 * choices; i++) {
        if (self->ids[0][i] / local == worker_rank())
            self->next[self->ids[0][i] - first + 1]++;
    }
    for (int32_t expert = 1; expert < local; expert++)
        self->next[expert] += self->next[expert - 1];
    for (int i = 0; i < 2 * choices; i++)
        self->row_of[0][i] =
            self->ids[0][i] / local == worker_rank() ? self->next[self->ids[0][i] - first]++ : -1;
}

/* Whether choice `i` takes a new place in a message, if `*token` had the last. */
static bool takes_place(const struct moe_task *self, int64_t i, int64_t *token)
{
    bool takes = !self->once || i / self->problem.top_k != *token;
    *token = i / self->problem.top_k;
    return takes;
}

static void dispatch(struct moe_task *self)
{
    const struct moe_problem *p = &self->problem;
    const int32_t *own = self->row_of[worker_rank()];
    const int32_t *theirs = self->row_of[1 - worker_rank()];
    int sent = 0;
    int received = 0;
    for (int64_t i = 0, last_sent = -1, last_received = -1; i < p->tokens * p->top_k; i++) {
        if (own[i] >= 0)
            copy_row(self, p->rows, own[i], p->x, i / p->top_k);
        else if (takes_place(self, i, &last_sent))
            copy_row(self, self->outbox, sent++, p->x, i / p->top_k);
        received += theirs[i] >= 0 && takes_place(self, i, &last_received);
    }
    exchange(self, sent, received);
    for (int64_t i = 0, place = -1, last = -1; i < p->tokens * p->top_k; i++) {
        if (theirs[i] < 0)
            continue;
        place += takes_place(self, i, &last);
        copy_row(self, p->rows, theirs[i], self->inbox, place);
    }
    _mm_sfence();
}

typedef uint32_t bits __attribute__((vector_size(32), may_alias));
typedef float floats __attribute__((vector_size(32)));

/* The two bf16 of a word are summed apart, in registers. */
__attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"))) static void
weighted_sum(uint16_t *y, const uint16_t *const *rows, const float *weights, int64_t top_k,
             int64_t hidden)
{
    for (int64_t i = 0; i < hidden; i += BLOCK) {
        floats low[BLOCK / 16] = {0};
        floats high[BLOCK / 16] = {0};
        for (int64_t k = 0; k < top_k; k++) {
            __builtin_prefetch(rows[k] + i + 256);
            __builtin_prefetch(rows[k] + i + 288);
            for (int j = 0; j < BLOCK / 16; j++) {
                bits pairs = ((const bits *)(rows[k] + i))[j];
                low[j] += weights[k] * (floats)(pairs << 16);
                high[j] += weights[k] * (floats)(pairs & 0xffff0000);
            }
        }
        for (int j = 0; j < BLOCK / 16; j++) {
            bits a = (bits)low[j];
            bits b = (bits)high[j];
            ((bits *)(y + i))[j] =
                (a + 0x7fff + (a >> 16 & 1)) >> 16 | ((b + 0x7fff + (b >> 16 & 1)) & 0xffff0000);
        }
    }
}

static void combine(struct moe_task *self)
{
    const struct moe_problem *p = &self->problem;
    const int32_t *own = self->row_of[worker_rank()];
    const int32_t *theirs = self->row_of[1 - worker_rank()];
    int sent = 0;
    int received = 0;
    for (int64_t i = 0; i < p->tokens * p->top_k; i++) {
        if (theirs[i] >= 0)
            copy_row(self, self->outbox, sent++, p->rows, theirs[i]);
        received += own[i] < 0;
    }
    exchange(self, sent, received);
    for (int64_t token = 0, place = 0; token < p->tokens; token++) {
        const uint16_t *rows[MAX_TOP_K];
        for (int64_t k = 0; k < p->top_k; k++) {
            int32_t row = own[token * p->top_k + k];
            rows[k] = row >= 0 ? p->rows + row * p->hidden : self->inbox + place++ * p->hidden;
        }
        weighted_sum(p->y + token * p->hidden, rows, p->weights + token * p->top_k, p->top_k,
                     p->hidden);
    }
}

static void run(struct task *task)
{
    struct moe_task *self = (struct moe_task *)task;
    find_rows(self);
    dispatch(self);
    combine(self);
}

static void destroy(struct task *task)
{
    struct moe_task *self = (struct moe_task *)task;
    MPI_Type_free(&self->row);
    free(self->ids[0]);
    free(self->row_of[0]);
    free(self->next);
    free(self->outbox);
    free(self->inbox);
    moe_problem_free(&self->problem);
}

struct task *task_prepare(char **words)
{
    struct moe_task *self = worker_alloc(sizeof *self);
    struct moe_problem *p = &self->problem;
    moe_problem_read(p, &words);
    if (p->top_k > MAX_TOP_K || p->hidden % BLOCK != 0)
        worker_fail("top-k must be at most %d, and %d must divide the hidden size", MAX_TOP_K,
                    BLOCK);
    self->once = strcmp(next_word(&words), "tokens") == 0;
    self->streamed = strcmp(next_word(&words), "streamed") == 0;
    MPI_Type_contiguous((int)p->hidden, MPI_UINT16_T, &self->row);
    MPI_Type_commit(&self->row);
    size_t choices = (size_t)(p->tokens * p->top_k);
    self->ids[0] = worker_alloc(2 * choices * sizeof(int32_t));
    self->ids[1] = self->ids[0] + choices;
    self->row_of[0] = worker_alloc(2 * choices * sizeof(int32_t));
    self->row_of[1] = self->row_of[0] + choices;
    self->next = worker_alloc((size_t)p->experts * sizeof(int32_t));
    self->outbox = worker_alloc(choices * (size_t)p->hidden * sizeof(uint16_t));
    self->inbox = worker_alloc(choices * (size_t)p->hidden * sizeof(uint16_t));
    p->task.run = run;
    p->task.destroy = destroy;
    return &p->task;
}

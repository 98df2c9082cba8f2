/* After the collective's words comes its memory: "ordinary", "window", or "bare" for an allreduce
 * in a window by a plain loop, with no library in the way. */
#include "collective_task.h"
#include "sley_main.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define FLAG_BYTES 4096

struct own_task {
    struct collective_task collective;
    sley_window *window; /* a page for the bare loop's flag, and then the buffers */
    char *peer;          /* the other rank's copy */
    uint64_t meetings;
};

static sley_status call(const struct collective_task *self)
{
    float *src = self->src;
    float *dst = self->dst;
    size_t count = self->count;
    switch (self->kind) {
    case ALLREDUCE:
    case ALLREDUCE_IN_PLACE:
        return sley_allreduce(world, dst, src, count, SLEY_F32, SLEY_SUM, NULL);
    case REDUCE:
        return sley_reduce(world, dst, src, count, SLEY_F32, SLEY_SUM, ROOT, NULL);
    case BROADCAST:
        return sley_broadcast(world, dst, src, count, SLEY_F32, ROOT, NULL);
    case ALLGATHER:
        return sley_allgather(world, dst, src, count, SLEY_F32, NULL);
    case REDUCE_SCATTER:
        return sley_reduce_scatter(world, dst, src, count, SLEY_F32, SLEY_SUM, NULL);
    case ALLTOALL:
        return sley_alltoall(world, dst, src, count, SLEY_F32, NULL);
    case GATHER:
        return sley_gather(world, dst, src, count, SLEY_F32, ROOT, NULL);
    case SCATTER:
        return sley_scatter(world, dst, src, count, SLEY_F32, ROOT, NULL);
    default:
        must(sley_group_start());
        must(sley_send(world, src, count, SLEY_F32, (worker_rank() + 1) % self->ranks, 0, NULL));
        must(sley_recv(world, dst, count, SLEY_F32, (worker_rank() + self->ranks - 1) % self->ranks,
                       0, NULL));
        return sley_group_end();
    }
}

static void run(struct task *task)
{
    must(call((struct collective_task *)task));
}

static void meet(struct own_task *self, char *own)
{
    atomic_store_explicit((_Atomic uint64_t *)own, ++self->meetings, memory_order_release);
    while (atomic_load((_Atomic uint64_t *)self->peer) < self->meetings)
        __builtin_ia32_pause();
}

__attribute__((target_clones("avx512f", "avx2", "default"))) static void
add(float *restrict dst, float *restrict peer_dst, const float *src, const float *peer_src,
    size_t count)
{
    for (size_t i = 0; i < count; i++)
        dst[i] = peer_dst[i] = src[i] + peer_src[i];
}

/* Each of two ranks sums half of the message into both outputs, between two barriers. */
static void run_bare(struct task *task)
{
    struct own_task *self = (struct own_task *)task;
    const struct collective_task *sum = &self->collective;
    char *own = (char *)sum->src - FLAG_BYTES;
    size_t half = sum->count / 2;
    size_t start = worker_rank() * half;
    const float *peer_src = (float *)(self->peer + FLAG_BYTES);
    float *peer_dst = (float *)(self->peer + ((char *)sum->dst - own));
    meet(self, own);
    add(sum->dst + start, peer_dst + start, sum->src + start, peer_src + start,
        worker_rank() == 0 ? half : sum->count - half);
    meet(self, own);
}

static void destroy_window(struct task *task)
{
    must(sley_window_destroy(((struct own_task *)task)->window));
}

static void place_in_window(struct own_task *self)
{
    size_t bytes = collective_bytes(&self->collective);
    must(sley_window_create(&self->window, world, FLAG_BYTES + bytes, NULL));
    char *buffers = (char *)sley_window_data(self->window, worker_rank()) + FLAG_BYTES;
    collective_place(&self->collective, memset(buffers, 0, bytes));
    self->peer = sley_window_data(self->window, !worker_rank());
    self->collective.task.destroy = destroy_window;
}

struct task *task_prepare(char **words)
{
    struct own_task *self = worker_alloc(sizeof *self);
    struct task *task = &self->collective.task;
    collective_read(&self->collective, &words);
    const char *memory = next_word(&words);
    if (strcmp(memory, "ordinary") == 0)
        collective_allocate(&self->collective);
    else
        place_in_window(self);
    task->run = strcmp(memory, "bare") == 0 ? run_bare : run;
    if (task->run == run_bare && (!self->peer || self->collective.ranks != 2))
        worker_fail("the bare loop needs two ranks with pointers to each other");
    if (self->collective.kind <= ALLREDUCE_IN_PLACE) {
        sley_choice choice = {.size = sizeof choice};
        must(sley_comm_get_choice(world, &choice, self->collective.count, SLEY_F32, SLEY_SUM));
        snprintf(task->note, sizeof task->note, "%s", sley_algorithm_name(choice.algorithm));
    }
    return task;
}

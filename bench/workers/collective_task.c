#include "collective_task.h"

#include <stdlib.h>
#include <string.h>

#define PERIOD 1021
#define PAGE_FLOATS 1024

static const struct {
    const char *name;
    bool src_blocks, dst_blocks; /* the buffer has a block for each rank */
    bool in_place;
} shapes[COLLECTIVES] = {
    [ALLREDUCE] = {.name = "allreduce"},
    [ALLREDUCE_IN_PLACE] = {"allreduce-in-place", .in_place = true},
    [REDUCE] = {.name = "reduce"},
    [BROADCAST] = {"broadcast", .in_place = true},
    [ALLGATHER] = {"allgather", .dst_blocks = true},
    [REDUCE_SCATTER] = {"reduce-scatter", .src_blocks = true},
    [ALLTOALL] = {"alltoall", .src_blocks = true, .dst_blocks = true},
    [GATHER] = {"gather", .dst_blocks = true},
    [SCATTER] = {"scatter", .src_blocks = true},
    [SENDRECV] = {.name = "sendrecv"},
};

/* A program computes its input just before it sends it, so the lines are dirty in its own cache. */
static void rewrite(struct task *task)
{
    const struct collective_task *self = (struct collective_task *)task;
    if ((self->kind == BROADCAST || self->kind == SCATTER) && worker_rank() != ROOT)
        return;
    int base = 1 + PERIOD * worker_rank();
    for (size_t start = 0; start < self->src_count; start += PERIOD) {
        int length = self->src_count - start < PERIOD ? (int)(self->src_count - start) : PERIOD;
        float *src = self->src + start;
        for (int i = 0; i < length; i++)
            src[i] = (float)(base + i);
    }
}

static double value(const struct task *task, size_t index)
{
    return ((const struct collective_task *)task)->dst[index];
}

void collective_read(struct collective_task *self, char ***words)
{
    const char *name = next_word(words);
    while (strcmp(shapes[self->kind].name, name) != 0) {
        if (++self->kind == COLLECTIVES)
            worker_fail("there is no collective called '%s'", name);
    }
    self->ranks = (int)next_number(words);
    size_t src_blocks = shapes[self->kind].src_blocks ? self->ranks : 1;
    size_t dst_blocks = shapes[self->kind].dst_blocks ? self->ranks : 1;
    self->count =
        next_number(words) / sizeof(float) / (src_blocks > dst_blocks ? src_blocks : dst_blocks);
    self->src_count = self->count * src_blocks;
    self->dst_count = self->count * dst_blocks;
    self->task.rewrite = rewrite;
    self->task.value = value;
}

static size_t dst_start(const struct collective_task *self)
{
    return shapes[self->kind].in_place ? 0 : (self->src_count / PAGE_FLOATS + 1) * PAGE_FLOATS;
}

size_t collective_bytes(const struct collective_task *self)
{
    return (dst_start(self) + self->dst_count) * sizeof(float);
}

void collective_place(struct collective_task *self, void *memory)
{
    self->src = memory;
    self->dst = self->src + dst_start(self);
}

static void free_buffers(struct task *task)
{
    free(((struct collective_task *)task)->src);
}

void collective_allocate(struct collective_task *self)
{
    collective_place(self, worker_alloc(collective_bytes(self)));
    self->task.destroy = free_buffers;
}

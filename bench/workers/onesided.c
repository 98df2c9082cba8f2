/* Words: get|put|add|signal ROWS COLS PITCH. Float i of a transfer has the value i % 251 + 1. */
#include "onesided.h"

#include <stdlib.h>
#include <string.h>

static void run_get(struct task *task)
{
    if (worker_rank() == 0)
        window_get((struct transfer *)task);
}

static void run_put(struct task *task)
{
    if (worker_rank() == 0)
        window_put((struct transfer *)task);
}

static void run_add(struct task *task)
{
    ((struct transfer *)task)->trips++;
    if (worker_rank() == 0)
        window_add((struct transfer *)task);
}

static void run_signal(struct task *task)
{
    struct transfer *transfer = (struct transfer *)task;
    transfer->trips++;
    if (worker_rank() == 0)
        window_signal(transfer, 1, transfer->trips);
    window_await(transfer, 1 - worker_rank(), transfer->trips);
    if (worker_rank() == 1)
        window_signal(transfer, 0, transfer->trips);
}

static float *element(const struct transfer *transfer, size_t index)
{
    if (worker_rank() == 0)
        return &transfer->local[index];
    return &transfer->own[index / transfer->cols * transfer->pitch + index % transfer->cols];
}

/* On rank 0 the local side, on rank 1 the remote one; after adds, their mean. */
static double value(const struct task *task, size_t index)
{
    const struct transfer *transfer = (const struct transfer *)task;
    window_sync(transfer);
    bool added = task->run == run_add && worker_rank() == 1;
    return *element(transfer, index) / (added ? (double)transfer->trips : 1);
}

static void destroy(struct task *task)
{
    struct transfer *transfer = (struct transfer *)task;
    window_close(transfer);
    free(transfer->library);
    free(transfer->local);
}

struct task *task_prepare(char **words)
{
    const char *name = next_word(&words);
    struct transfer *transfer = worker_alloc(sizeof *transfer);
    transfer->task = (struct task){.value = value, .destroy = destroy};
    transfer->task.run = strcmp(name, "get") == 0   ? run_get
                         : strcmp(name, "put") == 0 ? run_put
                         : strcmp(name, "add") == 0 ? run_add
                                                    : run_signal;
    transfer->rows = (int)next_number(&words);
    transfer->cols = (int)next_number(&words);
    transfer->pitch = (int)next_number(&words);
    size_t count = (size_t)transfer->rows * transfer->cols;
    if (worker_rank() == 0)
        transfer->local = worker_alloc(count * sizeof(float));
    window_open(transfer);
    int source = transfer->task.run == run_get ? 1 : 0;
    for (size_t i = 0; worker_rank() == source && i < count; i++)
        *element(transfer, i) = (float)(i % 251 + 1);
    window_sync(transfer);
    return &transfer->task;
}

#include "sley_main.h"

static void run(struct task *task)
{
    (void)task;
    must(sley_barrier(world, 0, NULL));
}

struct task *task_prepare(char **words)
{
    (void)words;
    struct task *task = worker_alloc(sizeof *task);
    task->run = run;
    return task;
}

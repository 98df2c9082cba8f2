/* A worker is one rank of a contender. It sleeps on the driver's socket, and wakes to prepare or
 * time a task. A program is worker.c, one of the *_main.c files, and a file that defines
 * task_prepare(). compare/jobs.py describes the protocol. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The first member of a struct from worker_alloc(), which the worker frees after `destroy`. */
struct task {
    void (*run)(struct task *task);
    /* If not null, each run is timed by itself, after this and a barrier. */
    void (*rewrite)(struct task *task);
    /* Element `index` of the last run's result. Null if there is no result. */
    double (*value)(const struct task *task, size_t index);
    void (*destroy)(struct task *task); /* may be null */
    char note[128];                     /* what the library chose, for the report */
};

/* The task that the driver's words describe, or null if this machine cannot run it. */
struct task *task_prepare(char **words);

/* Obey the driver until it hangs up. `barrier` lines the ranks up before a timing. */
void worker_serve(int rank, void (*barrier)(void));

int worker_rank(void);

_Noreturn void worker_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Take the next of a null-terminated list of words. */
const char *next_word(char ***words);
int64_t next_number(char ***words);

/* Zeroed memory for free(). Large blocks ask for huge pages, so that no contender lacks them. */
void *worker_alloc(size_t bytes);

#endif

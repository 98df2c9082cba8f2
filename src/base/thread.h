/* The library's own threads, and what a fork does to them. */
#ifndef SLEY_BASE_THREAD_H
#define SLEY_BASE_THREAD_H

#include <sley/core.h>

#include <pthread.h>
#include <stdatomic.h>

/* Start a joinable thread that takes none of the program's asynchronous signals. `name` has at
 * most 15 characters. */
sley_status sley_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* A number that changes in the child of every fork. A handle whose threads were started under
 * another number came from a parent, and has lost them. Relaxed: it changes only while the child
 * has one thread. */
static inline unsigned sley_fork_generation(void)
{
    extern atomic_uint sley_forks __attribute__((visibility("hidden")));
    return atomic_load_explicit(&sley_forks, memory_order_relaxed);
}

#endif

/* Random strided views, a naive copy to judge transfers by, and windows with known contents. */
#ifndef TEST_ONESIDED_VIEWS_H
#define TEST_ONESIDED_VIEWS_H

#include "support/ranks.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A cmocka test that runs `fn` on `size` ranks, through run_threads() or run_processes(). */
#define RANK_TEST(name, run, size, fn)                                                             \
    static void name(void **state)                                                                 \
    {                                                                                              \
        (void)state;                                                                               \
        run(size, NULL, fn, NULL);                                                                 \
    }

/* Random views fit in this. */
#define ARENA_BYTES (512 * 1024)

/* A type and a shape of up to 5 dimensions, now and then empty or with a long row. */
sley_tensor random_shape(uint64_t *seed);

/* `shape` somewhere in `arena`, with its dimensions permuted, padded and reversed at random. */
sley_tensor random_view(uint64_t *seed, sley_tensor shape, char *arena);

/* The same view of another arena. */
sley_tensor rebased(sley_tensor view, const char *arena, char *other);

int64_t element_count(const sley_tensor *view);

/* Elements are numbered in row-major order. */
char *element_at(const sley_tensor *view, int64_t index);
void naive_copy(const sley_tensor *dst, const sley_tensor *src);

/* Bytes that depend on their place and on `seed`. */
void fill_pattern(void *data, size_t bytes, uint64_t seed);
char *new_pattern(size_t bytes, uint64_t seed);

/* A window in which each rank's copy holds the pattern of its number. Collective. */
sley_window *patterned_window(sley_comm *comm, size_t bytes);

sley_window *zeroed_window(sley_comm *comm, size_t bytes);
void *own_copy(sley_comm *comm, sley_window *window);
int next_rank(const sley_comm *comm);
int previous_rank(const sley_comm *comm);
void barrier(sley_comm *comm);

/* Run `fn` on `count` threads, each with its number, and wait for them. */
void run_team(int count, void (*fn)(int thread, void *arg), void *arg);

#endif

/* What the communicator's tests have in common. */
#ifndef TEST_COMM_COMMON_H
#define TEST_COMM_COMMON_H

#include "support/ranks.h"

#include <stdatomic.h>

#define OPTIONS(...) (&(sley_comm_options){.size = sizeof(sley_comm_options), __VA_ARGS__})
#define SECONDS(count) ((int64_t)((count)*1e6))

/* What a test shares with its rank processes. */
struct scene {
    sley_unique_id ids[2];
    int variant;
    atomic_int stage; /* counts whatever the ranks wait for */
    atomic_int pids[8];
};

struct scene *new_scene(int variant);

/* Run `fn` on `size` processes, with a new scene as its argument. */
void play(int size, process_fn *fn, int variant);

/* An allreduce whose result shows that each rank of `comm` took part once. */
void check_sum(sley_comm *comm);

/* The smallest fused matmul: y is the sum over ranks of x times the weight. */
sley_gmm_plan *plan_of(sley_comm *comm, float *weight);
sley_status run_plan(sley_gmm_plan *plan, float *y, float *x);

sley_comm_info info_of(const sley_comm *comm);

int count_entries(const char *folder);

/* How many of this process's threads have a name that contains `text`. */
int count_threads(const char *text);

/* How many lines of a file contain `text`. */
int count_lines(const char *path, const char *text);

/* The name of the socket at which the ranks of `id` meet. */
const char *meeting_place(const sley_unique_id *id);

/* Wait until `count` sockets have that name: the listener, and connections to it. */
void await_sockets(const sley_unique_id *id, int count);

#endif

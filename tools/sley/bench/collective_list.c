/* The collectives that `sley bench` times. The v forms are given equal counts. */
#include "bench/collective.h"
#include "cli.h"

typedef const struct collective_trial trial;

static sley_status allreduce(trial *t)
{
    return sley_allreduce(t->comm, t->dst, t->src, t->count, t->dtype, t->op, NULL);
}

static sley_status reduce(trial *t)
{
    return sley_reduce(t->comm, t->dst, t->src, t->count, t->dtype, t->op, t->root, NULL);
}

static sley_status broadcast(trial *t)
{
    return sley_broadcast(t->comm, t->dst, t->src, t->count, t->dtype, t->root, NULL);
}

static sley_status allgather(trial *t)
{
    return sley_allgather(t->comm, t->dst, t->src, t->count, t->dtype, NULL);
}

static sley_status allgatherv(trial *t)
{
    return sley_allgatherv(t->comm, t->dst, t->src, t->counts, NULL, t->dtype, NULL);
}

static sley_status reduce_scatter(trial *t)
{
    return sley_reduce_scatter(t->comm, t->dst, t->src, t->count, t->dtype, t->op, NULL);
}

static sley_status reduce_scatterv(trial *t)
{
    return sley_reduce_scatterv(t->comm, t->dst, t->src, t->counts, NULL, t->dtype, t->op, NULL);
}

static sley_status alltoall(trial *t)
{
    return sley_alltoall(t->comm, t->dst, t->src, t->count, t->dtype, NULL);
}

static sley_status alltoallv(trial *t)
{
    return sley_alltoallv(t->comm, t->dst, t->counts, NULL, t->src, t->counts, NULL, t->dtype,
                          NULL);
}

static sley_status gather(trial *t)
{
    return sley_gather(t->comm, t->dst, t->src, t->count, t->dtype, t->root, NULL);
}

static sley_status scatter(trial *t)
{
    return sley_scatter(t->comm, t->dst, t->src, t->count, t->dtype, t->root, NULL);
}

static sley_status sendrecv(trial *t)
{
    int rank = sley_comm_rank(t->comm);
    int ranks = sley_comm_size(t->comm);
    sley_status st = sley_group_start();
    if (st != SLEY_OK)
        return st;
    st = sley_send(t->comm, t->src, t->count, t->dtype, (rank + 1) % ranks, 0, NULL);
    if (st == SLEY_OK)
        st = sley_recv(t->comm, t->dst, t->count, t->dtype, (rank + ranks - 1) % ranks, 0, NULL);
    sley_status ended = sley_group_end();
    return st == SLEY_OK ? ended : st;
}

/* Defines call_collective and call_benchmark. */
#define BENCHMARK(call, name, summary, ...)                                                        \
    const struct collective call##_collective = {name, call, .origin = __VA_ARGS__};               \
    static int call##_main(char **words)                                                           \
    {                                                                                              \
        return collective_main(&call##_collective, words);                                         \
    }                                                                                              \
    const struct command call##_benchmark = {name, summary, call##_main}

BENCHMARK(allreduce, "allreduce", "Reduce, with the result on every rank", FROM_ALL, .passes = 2);
BENCHMARK(reduce, "reduce", "Reduce, with the result on the root", FROM_ALL, .to_root = true);
BENCHMARK(broadcast, "broadcast", "Copy the root's buffer to every rank", FROM_ROOT);
BENCHMARK(allgather, "allgather", "Give every rank the blocks of all", FROM_BLOCK,
          .dst_blocks = true, .passes = 1);
BENCHMARK(allgatherv, "allgatherv", "The same, with a count for each rank", FROM_BLOCK,
          .dst_blocks = true, .passes = 1);
BENCHMARK(reduce_scatter, "reduce-scatter", "Reduce, with a block of the result on each rank",
          FROM_ALL, .src_blocks = true, .passes = 1);
BENCHMARK(reduce_scatterv, "reduce-scatterv", "The same, with a count for each rank", FROM_ALL,
          .src_blocks = true, .passes = 1);
BENCHMARK(alltoall, "alltoall", "Send a block from every rank to each", FROM_BLOCK,
          .src_blocks = true, .dst_blocks = true, .passes = 1);
BENCHMARK(alltoallv, "alltoallv", "The same, with a count for each pair", FROM_BLOCK,
          .src_blocks = true, .dst_blocks = true, .passes = 1);
BENCHMARK(gather, "gather", "Give the root the blocks of all", FROM_BLOCK, .dst_blocks = true,
          .to_root = true, .passes = 1);
BENCHMARK(scatter, "scatter", "Give each rank a block of the root's", FROM_ROOT, .src_blocks = true,
          .passes = 1);
BENCHMARK(sendrecv, "sendrecv", "Send to the next rank, and receive from the one before",
          FROM_NEIGHBOUR);

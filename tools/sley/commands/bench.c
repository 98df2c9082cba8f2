/* sley bench. A benchmark is a file in bench/ and a row here. */
#include "cli.h"

extern const struct command gmm_benchmark, moe_benchmark, fused_benchmark;
extern const struct command get_benchmark, put_benchmark, signal_benchmark;

/* These are in bench/collective_list.c. */
extern const struct command allreduce_benchmark, reduce_benchmark, broadcast_benchmark,
    allgather_benchmark, allgatherv_benchmark, reduce_scatter_benchmark, reduce_scatterv_benchmark,
    alltoall_benchmark, alltoallv_benchmark, gather_benchmark, scatter_benchmark,
    sendrecv_benchmark;

static const struct command *const benchmarks[] = {
    &gmm_benchmark,
    &moe_benchmark,
    &fused_benchmark,
    &allreduce_benchmark,
    &reduce_benchmark,
    &broadcast_benchmark,
    &allgather_benchmark,
    &allgatherv_benchmark,
    &reduce_scatter_benchmark,
    &reduce_scatterv_benchmark,
    &alltoall_benchmark,
    &alltoallv_benchmark,
    &gather_benchmark,
    &scatter_benchmark,
    &sendrecv_benchmark,
    &get_benchmark,
    &put_benchmark,
    &signal_benchmark,
    NULL,
};

static int bench_main(char **words)
{
    return cli_dispatch(benchmarks, words);
}

const struct command bench_command = {"bench", "Time an operation", bench_main};

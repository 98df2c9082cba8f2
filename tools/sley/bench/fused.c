/* sley bench fused: each operator of the fused family beside its separate steps. */
#include "bench/fused_trial.h"
#include "bench/rotation.h"
#include "cli.h"
#include "launch/launch.h"
#include "util.h"

#include <inttypes.h>
#include <jansson.h>

#define OP_NAMES "swiglu|matmul-allreduce|reduce-scatter|allgather|matmul-norm|allreduce-norm"

/* The default shapes are those of a block with a hidden size of 4,096, whose inner size each rank
 * has 1,024 of. */
static const struct {
    const char *name;
    int64_t k, n;
} ops[FUSED_OPS_END] = {
    [FUSED_SWIGLU] = {"swiglu", 4096, 1024},
    [FUSED_MATMUL_ALLREDUCE] = {"matmul-allreduce", 1024, 4096},
    [FUSED_REDUCE_SCATTER] = {"reduce-scatter", 1024, 4096},
    [FUSED_ALLGATHER] = {"allgather", 4096, 1024},
    [FUSED_MATMUL_NORM] = {"matmul-norm", 1024, 4096},
    [FUSED_ALLREDUCE_NORM] = {"allreduce-norm", 0, 4096},
};

struct request {
    struct launch launch;
    int op; /* or 0 for all */
    int64_t rows[SLEY_MAX_GROUPS];
    int row_counts;
    struct fused_trial common; /* a K or N of 0 stands for the operator's default */
    bool json;
};

static json_t *as_json(const struct fused_trial *trial, const sley_comm *comm, const char *kernel)
{
    const double *ms = trial->timing.median_ms;
    return json_pack("{ss sI sI sI ss ss si si ss si sf sf sf}", "op", ops[trial->op].name, "rows",
                     (json_int_t)trial->m, "K", (json_int_t)trial->k, "N", (json_int_t)trial->n,
                     "dtype", sley_dtype_name(trial->dtype), "weights",
                     packing_name(trial->packing.format), "ranks", sley_comm_size(comm), "threads",
                     sley_comm_threads(comm), "kernel", kernel, "rounds", trial->timing.rounds,
                     "fused_ms", ms[FUSED_AS_ONE], "steps_ms", ms[FUSED_IN_STEPS], "main_ms",
                     ms[FUSED_MAIN_STEP]);
}

static void print_heading(const struct fused_trial *trial, const sley_comm *comm,
                          const char *kernel)
{
    int ranks = sley_comm_size(comm);
    int threads = sley_comm_threads(comm);
    printf("%d rank%s of %d thread%s, %s, %s weights, %s kernels; medians of the slowest rank\n\n",
           ranks, plural(ranks), threads, plural(threads), sley_dtype_name(trial->dtype),
           packing_name(trial->packing.format), kernel);
    printf("%-16s %6s %6s %6s %10s %10s %10s %8s\n", "op", "rows", "K", "N", "fused_ms", "steps_ms",
           "main_ms", "speed-up");
}

static void print_row(const struct fused_trial *trial)
{
    const double *ms = trial->timing.median_ms;
    printf("%-16s %6" PRId64 " %6" PRId64 " %6" PRId64 " %10.4f %10.4f %10.4f %8.2f\n",
           ops[trial->op].name, trial->m, trial->k, trial->n, ms[FUSED_AS_ONE], ms[FUSED_IN_STEPS],
           ms[FUSED_MAIN_STEP], ms[FUSED_IN_STEPS] / ms[FUSED_AS_ONE]);
    fflush(stdout);
}

static struct fused_trial trial_of(const struct request *request, int index)
{
    struct fused_trial trial = request->common;
    trial.op = request->op ? request->op : FUSED_SWIGLU + index / request->row_counts;
    trial.m = request->rows[index % request->row_counts];
    trial.k = trial.k && ops[trial.op].k ? trial.k : ops[trial.op].k;
    trial.n = trial.n ? trial.n : ops[trial.op].n;
    return trial;
}

static sley_status run_trials(sley_comm *comm, void *context)
{
    const struct request *request = context;
    bool prints = sley_comm_rank(comm) == 0;
    const char *kernel = "";
    sley_status st = sley_kernel_name(&kernel);
    if (prints && !request->json)
        print_heading(&request->common, comm, kernel);
    json_t *list = json_array();
    int trials = (request->op ? 1 : FUSED_OPS_END - FUSED_SWIGLU) * request->row_counts;
    for (int i = 0; i < trials && st == SLEY_OK; i++) {
        struct fused_trial trial = trial_of(request, i);
        st = fused_trial_run(&trial, comm);
        if (st == SLEY_OK && prints && !request->json)
            print_row(&trial);
        if (st == SLEY_OK && json_array_append_new(list, as_json(&trial, comm, kernel)))
            st = sley_fail(SLEY_ENOMEM, "out of memory");
    }
    if (st == SLEY_OK && prints && request->json) {
        json_dumpf(list, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        printf("\n");
    }
    json_decref(list);
    return st;
}

static int fused_main(char **words)
{
    struct request request = {.launch = {.ranks = 2, .grace_seconds = LAUNCH_GRACE_SECONDS}};
    const char *rows = "2,32,1024";
    int dtype = 0;
    int format = 0;
    const char *block = NULL;
    int64_t milliseconds = 1000;
    const struct flag flags[] = {
        cli_ranks_flag(&request.launch.ranks, "Number of ranks (default 2)"),
        {"--op", OP_NAMES, "One operator (default all)", .choice = &request.op},
        {"--rows", "1,2,3", "The numbers of rows to try (default 2,32,1024)", .text = &rows},
        {"-K", "K", "The K of each rank", .number = &request.common.k, .low = 1, .high = INT32_MAX},
        {"-N", "N", "The columns of y", .number = &request.common.n, .low = 1, .high = INT32_MAX},
        cli_dtype_flag(&dtype, "The type of x, the weights and y (default bf16)"),
        packing_weights_flag(&format),
        packing_block_flag(&block),
        {"--time", "MS", "Milliseconds to spend timing each line (default 1000)",
         .number = &milliseconds, .high = 3600000},
        {"--json", NULL, "Print a JSON list with an object for each line", .on = &request.json},
        cli_no_bind_flag(&request.launch.no_bind),
        {0},
    };
    const struct syntax syntax = {
        "[-n N] [--op NAME] [--rows 1,2,3] [-K K] [-N N] [FLAGS]",
        "Time each fused operator, the separate steps that it replaces, and the main one alone.",
        .flags = flags};
    cli_parse(&syntax, words);
    request.row_counts = cli_rows(rows, request.rows);
    request.common.dtype = cli_dtype(dtype, SLEY_BF16);
    request.common.packing = packing_of(format, block);
    request.common.seconds = (double)milliseconds / 1e3;
    request.common.rotation_bytes = rotation_bytes(request.launch.ranks);
    return launch_communicator(&request.launch, run_trials, &request);
}

const struct command fused_benchmark = {"fused", "The other fused operators, beside their steps",
                                        fused_main};

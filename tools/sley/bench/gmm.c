/* sley bench gmm: the fused operator beside its unfused form and the matmul alone. */
#include "bench/gmm_trial.h"
#include "bench/rotation.h"
#include "bench/values.h"
#include "cli.h"
#include "launch/launch.h"
#include "util.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#define MAX_LENGTH INT32_MAX

struct shape {
    const char *name;
    const char *rows; /* as --rows takes them */
    int64_t k, n;
};

#define FOUR_TIMES(rows) rows "," rows "," rows "," rows

static const struct shape named_shapes[] = {
    {"small", "256,1024", 128, 256},
    {"dense-decode", "1", 7168, 4096},
    {"moe-decode", FOUR_TIMES("1,2,0,1,3,1,4,1"), 384, 2048},
    {"moe-batch", FOUR_TIMES("16,8,24,12,20,10,30,8"), 384, 2048},
    {"moe-prefill", "96,160,128,64,192,128,112,144", 704, 2048},
    {"dense-prefill", "1024", 3072, 1408},
};

/* The choices of --weights that follow those of a packing. */
enum {
    CHOICE_KN = SLEY_WEIGHTS_INT4 + 2,
    CHOICE_NK
};

struct request {
    struct launch launch;
    const struct shape *shapes;
    size_t shape_count;
    struct shape custom;
    struct gmm_trial common; /* all but the shape */
    bool json;
};

static const char *weights_name(const struct gmm_trial *trial)
{
    if (trial->storage == GMM_PACKED)
        return packing_name(trial->packing.format);
    return trial->storage == GMM_KN ? "kn" : "nk";
}

static double gigaflops(const struct gmm_trial *trial, int ranks)
{
    double products = (double)gmm_trial_rows(trial) * (double)trial->k * (double)trial->n * ranks;
    return 2e-6 * products / trial->timing.median_ms[GMM_FUSED];
}

static json_t *as_json(const char *name, const struct gmm_trial *trial, const sley_comm *comm,
                       const char *kernel)
{
    json_t *rows = json_array();
    for (int g = 0; g < trial->groups; g++)
        json_array_append_new(rows, json_integer(trial->rows[g]));
    const double *ms = trial->timing.median_ms;
    json_t *object = json_pack(
        "{ss so sI sI ss ss ss sf si si ss sI si sf sf sf sf}", "shape", name, "rows", rows, "K",
        (json_int_t)trial->k, "N", (json_int_t)trial->n, "dtype", sley_dtype_name(trial->dtype),
        "weights", weights_name(trial), "format", packing_name(trial->format), "bits", trial->bits,
        "ranks", sley_comm_size(comm), "threads", sley_comm_threads(comm), "kernel", kernel,
        "copies", (json_int_t)trial->copies, "rounds", trial->timing.rounds, "fused_ms",
        ms[GMM_FUSED], "unfused_ms", ms[GMM_UNFUSED], "matmul_ms", ms[GMM_MATMUL], "gflops",
        gigaflops(trial, sley_comm_size(comm)));
    if (gmm_trial_has_plain(trial)) {
        json_object_set_new(object, "plain_ms", json_real(ms[GMM_PLAIN]));
        json_object_set_new(object, "speed_up", json_real(trial->timing.over_first[GMM_PLAIN]));
    }
    return object;
}

static void print_heading(const struct gmm_trial *trial, const sley_comm *comm, const char *kernel)
{
    int ranks = sley_comm_size(comm);
    int threads = sley_comm_threads(comm);
    printf("%d rank%s of %d thread%s, %s, %s weights, %s kernels; medians of the slowest rank\n\n",
           ranks, plural(ranks), threads, plural(threads), sley_dtype_name(trial->dtype),
           weights_name(trial), kernel);
    printf("%-13s %6s %6s %6s %6s %8s %5s %10s %10s %10s %8s", "shape", "groups", "rows", "K", "N",
           "format", "bits", "fused_ms", "unfused_ms", "matmul_ms", "GFLOP/s");
    if (gmm_trial_has_plain(trial))
        printf(" %10s %8s", "plain_ms", "speed-up");
    printf("\n");
}

static void print_row(const char *name, const struct gmm_trial *trial, int ranks)
{
    const double *ms = trial->timing.median_ms;
    printf("%-13s %6d %6" PRId64 " %6" PRId64 " %6" PRId64 " %8s %5.2f %10.3f %10.3f %10.3f %8.1f",
           name, trial->groups, gmm_trial_rows(trial), trial->k, trial->n,
           packing_name(trial->format), trial->bits, ms[GMM_FUSED], ms[GMM_UNFUSED], ms[GMM_MATMUL],
           gigaflops(trial, ranks));
    if (gmm_trial_has_plain(trial))
        printf(" %10.3f %8.2f", ms[GMM_PLAIN], trial->timing.over_first[GMM_PLAIN]);
    printf("\n");
    fflush(stdout);
}

static sley_status run_shapes(sley_comm *comm, void *context)
{
    const struct request *request = context;
    bool prints_table = sley_comm_rank(comm) == 0 && !request->json;
    bool prints_json = sley_comm_rank(comm) == 0 && request->json;
    const char *kernel = "";
    sley_status st = sley_kernel_name(&kernel);
    if (prints_table)
        print_heading(&request->common, comm, kernel);
    json_t *list = json_array();
    for (size_t i = 0; i < request->shape_count && st == SLEY_OK; i++) {
        const struct shape *shape = &request->shapes[i];
        struct gmm_trial trial = request->common;
        trial.groups = cli_rows(shape->rows, trial.rows);
        trial.k = shape->k;
        trial.n = shape->n;
        st = gmm_trial_run(&trial, comm);
        if (st == SLEY_OK && prints_table)
            print_row(shape->name, &trial, sley_comm_size(comm));
        if (st == SLEY_OK &&
            json_array_append_new(list, as_json(shape->name, &trial, comm, kernel)))
            st = sley_fail(SLEY_ENOMEM, "out of memory");
    }
    if (st == SLEY_OK && prints_json) {
        json_dumpf(list, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        printf("\n");
    }
    json_decref(list);
    return st;
}

static const struct shape *find_shape(const char *name)
{
    char names[256] = "";
    for (size_t i = 0; i < COUNT(named_shapes); i++) {
        if (strcmp(named_shapes[i].name, name) == 0)
            return &named_shapes[i];
        append(names, sizeof names, "%s%s", i ? ", " : "", named_shapes[i].name);
    }
    cli_misuse("--shape takes one of %s, not \"%s\"", names, name);
}

static void choose_shapes(struct request *request, const char *name)
{
    const struct shape *custom = &request->custom;
    int given = (custom->rows != NULL) + (custom->k > 0) + (custom->n > 0);
    if (given > 0 && (given < 3 || name))
        cli_misuse("give --rows, -K and -N together, or else --shape");
    if (custom->rows)
        cli_rows(custom->rows, request->common.rows); /* to complain before ranks start */
    request->shapes = given ? custom : name ? find_shape(name) : named_shapes;
    request->shape_count = given || name ? 1 : COUNT(named_shapes);
}

static void choose_weights(struct gmm_trial *trial, int choice, const char *block)
{
    trial->storage = choice == CHOICE_KN ? GMM_KN : choice == CHOICE_NK ? GMM_NK : GMM_PACKED;
    trial->packing = packing_of(trial->storage == GMM_PACKED ? choice : 0, block);
}

static int launch_shapes(struct request *request, const char *values)
{
    struct pool pool = {0};
    request->common.rotation_bytes = rotation_bytes(request->launch.ranks);
    sley_status st = values ? values_select(&request->common.values, &pool, values) : SLEY_OK;
    int status = st == SLEY_OK ? launch_communicator(&request->launch, run_shapes, request)
                               : cli_exit_status(st);
    pool_release(&pool);
    return status;
}

static int gmm_main(char **words)
{
    struct request request = {.launch = {.ranks = 2, .grace_seconds = LAUNCH_GRACE_SECONDS},
                              .custom.name = "custom"};
    const char *name = NULL;
    int dtype = 0;
    int weights = 0;
    const char *block = NULL;
    const char *values = NULL;
    int64_t milliseconds = 1000;
    const struct flag flags[] = {
        cli_ranks_flag(&request.launch.ranks, "Number of ranks (default 2)"),
        {"--shape", "NAME", "One of the named shapes", .text = &name},
        {"--rows", "1,2,3", "Each group's number of rows", .text = &request.custom.rows},
        {"-K", "K", "The K of each rank", .number = &request.custom.k, .low = 1,
         .high = MAX_LENGTH},
        {"-N", "N", "The number of columns", .number = &request.custom.n, .low = 1,
         .high = MAX_LENGTH},
        cli_dtype_flag(&dtype, "The type of x, the weights and y (default bf16)"),
        {"--weights", PACKING_CHOICES "|kn|nk",
         "Packed in the library's default format, in a given one, or used in place",
         .choice = &weights},
        packing_block_flag(&block),
        {"--values", "FILE[:GLOB]",
         "Fill the weights from a checkpoint (default: random, bell-shaped)", .text = &values},
        {"--time", "MS", "Milliseconds to spend timing each shape (default 1000)",
         .number = &milliseconds, .high = 3600000},
        {"--json", NULL, "Print a JSON list with an object for each shape", .on = &request.json},
        cli_no_bind_flag(&request.launch.no_bind),
        {0},
    };
    const struct syntax syntax = {
        "[-n N] [--shape NAME | --rows 1,2,3 -K 384 -N 2048] [FLAGS]",
        "Time the grouped matmul fused with its allreduce, unfused, and alone. By default, time\n"
        "every named shape: small, dense-decode, moe-decode, moe-batch, moe-prefill, "
        "dense-prefill.",
        .flags = flags};
    cli_parse(&syntax, words);
    choose_shapes(&request, name);
    request.common.dtype = cli_dtype(dtype, SLEY_BF16);
    choose_weights(&request.common, weights, block);
    request.common.seconds = (double)milliseconds / 1e3;
    launch_join(&request.launch);
    return launch_shapes(&request, values);
}

const struct command gmm_benchmark = {"gmm", "The grouped matmul fused with its allreduce",
                                      gmm_main};

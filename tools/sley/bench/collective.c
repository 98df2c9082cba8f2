/* sley bench allreduce and its siblings: a table with the columns of nccl-tests. */
#include "bench/collective.h"

#include "bench/results.h"
#include "bench/timing.h"
#include "cli.h"
#include "launch/launch.h"

#include <inttypes.h>
#include <stdio.h>

#define MIN_ROUNDS 5

enum placement {
    OUT_OF_PLACE,
    IN_PLACE,
    PLACEMENTS
};

struct request {
    struct launch launch;
    struct collective_trial common;
    const char *op_name;
    int64_t least, most, factor;
    int64_t milliseconds;
    bool window, json;
};

struct row {
    int64_t bytes, count;
    int placements;
    int64_t wrong[PLACEMENTS];
    struct timing timing;
    const char *algorithm; /* of an allreduce */
};

struct forms {
    struct collective_trial trials[PLACEMENTS];
};

static sley_status rewrite(void *context, int form)
{
    collective_trial_rewrite(&((struct forms *)context)->trials[form]);
    return SLEY_OK;
}

static sley_status call(void *context, int form)
{
    const struct collective_trial *trial = &((struct forms *)context)->trials[form];
    return trial->collective->call(trial);
}

static sley_status measure(struct row *row, const struct collective_trial *trial, int64_t bytes,
                           const struct request *request)
{
    struct forms forms = {{*trial, *trial}};
    *row = (struct row){.placements = trial->collective->origin == FROM_NEIGHBOUR ? 1 : PLACEMENTS};
    sley_status st = SLEY_OK;
    for (int form = 0; st == SLEY_OK && form < row->placements; form++) {
        row->bytes = collective_trial_shape(&forms.trials[form], bytes, form == IN_PLACE);
        st = collective_trial_check(&forms.trials[form], &row->wrong[form]);
    }
    row->count = (int64_t)forms.trials[0].count;
    if (st == SLEY_OK && trial->collective == &allreduce_collective) {
        sley_choice choice = {.size = sizeof choice};
        st = sley_comm_get_choice(trial->comm, &choice, row->count, trial->dtype, trial->op);
        bool direct = request->window && choice.windows == SLEY_WINDOWS_DIRECT;
        row->algorithm = direct ? "in-windows" : sley_algorithm_name(choice.algorithm);
    }
    row->timing = (struct timing){.run = call,
                                  .prepare = rewrite,
                                  .context = &forms,
                                  .forms = row->placements,
                                  .seconds = (double)request->milliseconds / 1e3,
                                  .min_rounds = MIN_ROUNDS};
    return st == SLEY_OK ? timing_measure(&row->timing, trial->comm) : st;
}

struct speed {
    double us, algorithm_gb_s, bus_gb_s;
};

static struct speed speed_of(const struct row *row, int form, const struct collective_trial *trial)
{
    double ranks = sley_comm_size(trial->comm);
    double us = row->timing.median_ms[form] * 1e3;
    double gb_s = us > 0 ? (double)row->bytes / us / 1e3 : 0;
    int passes = trial->collective->passes;
    return (struct speed){us, gb_s, passes ? gb_s * passes * (ranks - 1) / ranks : gb_s};
}

static bool has_root(const struct collective *collective)
{
    return collective->to_root || collective->origin == FROM_ROOT;
}

static void print_heading(const struct collective_trial *trial, const struct request *request)
{
    printf("# %s on ", trial->collective->name);
    results_print_ranks(trial->comm);
    printf(", in %s memory; medians of the slowest rank\n#\n",
           request->window ? "window" : "ordinary");
    printf("#%56s%34s\n", "out-of-place", "in-place");
    printf("#%11s %11s %5s %5s %4s", "size", "count", "type", "redop", "root");
    for (int form = 0; form < PLACEMENTS; form++)
        printf(" %10s %7s %7s %6s", "time", "algbw", "busbw", "#wrong");
    printf("%s\n#%11s %11s %16s", trial->collective == &allreduce_collective ? "  algorithm" : "",
           "(B)", "(elements)", "");
    printf(" %10s %7s %7s %17s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)", "(us)", "(GB/s)", "(GB/s)");
}

static void print_row(const struct row *row, const struct collective_trial *trial,
                      const struct request *request)
{
    printf("%12" PRId64 " %11" PRId64 " %5s %5s %4d", row->bytes, row->count,
           sley_dtype_name(trial->dtype), request->op_name,
           has_root(trial->collective) ? trial->root : -1);
    for (int form = 0; form < row->placements; form++) {
        struct speed speed = speed_of(row, form, trial);
        printf(" %10.2f %7.2f %7.2f %6" PRId64, speed.us, speed.algorithm_gb_s, speed.bus_gb_s,
               row->wrong[form]);
    }
    if (row->placements < PLACEMENTS)
        printf(" %10s %7s %7s %6s", "N/A", "N/A", "N/A", "N/A");
    printf("%s%s\n", row->algorithm ? "  " : "", row->algorithm ? row->algorithm : "");
    fflush(stdout);
}

static json_t *form_as_json(const struct row *row, int form, const struct collective_trial *trial)
{
    if (form >= row->placements)
        return json_null();
    struct speed speed = speed_of(row, form, trial);
    return json_pack("{sf sf sf sI}", "time_us", speed.us, "algbw", speed.algorithm_gb_s, "busbw",
                     speed.bus_gb_s, "wrong", (json_int_t)row->wrong[form]);
}

static json_t *as_json(const struct row *row, const struct collective_trial *trial,
                       const struct request *request)
{
    return json_pack(
        "{ss si si ss sI sI ss ss si ss? si so so}", "collective", trial->collective->name, "ranks",
        sley_comm_size(trial->comm), "threads", sley_comm_threads(trial->comm), "memory",
        request->window ? "window" : "ordinary", "size", (json_int_t)row->bytes, "count",
        (json_int_t)row->count, "dtype", sley_dtype_name(trial->dtype), "op", request->op_name,
        "root", has_root(trial->collective) ? trial->root : -1, "algorithm", row->algorithm,
        "rounds", row->timing.rounds, "out_of_place", form_as_json(row, OUT_OF_PLACE, trial),
        "in_place", form_as_json(row, IN_PLACE, trial));
}

static sley_status run_sizes(sley_comm *comm, void *context)
{
    const struct request *request = context;
    struct results results = results_open(comm, request->json);
    struct collective_trial trial = request->common;
    trial.comm = comm;
    struct pool pool = {0};
    sley_status st = collective_trial_open(&trial, &pool, request->most, request->window);
    if (st == SLEY_OK && results.table)
        print_heading(&trial, request);
    int64_t wrong = 0;
    for (int64_t bytes = request->least; st == SLEY_OK && bytes <= request->most;
         bytes = max64(times(bytes, request->factor), 1)) {
        struct row row;
        st = measure(&row, &trial, bytes, request);
        wrong += row.wrong[OUT_OF_PLACE] + row.wrong[IN_PLACE];
        if (st == SLEY_OK && results.table)
            print_row(&row, &trial, request);
        if (st == SLEY_OK)
            st = results_add(&results, as_json(&row, &trial, request));
    }
    st = results_close(&results, st);
    pool_release(&pool);
    if (st == SLEY_OK && sley_comm_rank(comm) == 0 && wrong > 0)
        return sley_fail(SLEY_EMISMATCH, "%" PRId64 " elements were wrong", wrong);
    return st;
}

int collective_main(const struct collective *collective, char **words)
{
    struct request request = {.launch = {.ranks = 2, .grace_seconds = LAUNCH_GRACE_SECONDS},
                              .least = 8,
                              .most = -1,
                              .factor = 2,
                              .milliseconds = 100};
    int dtype = 0;
    int op = 0;
    int64_t root = -1;
    const struct flag flags[] = {
        cli_ranks_flag(&request.launch.ranks, "Number of ranks (default 2)"),
        {"-b, --min-bytes", "SIZE", "The first size, such as 4K (default 8)",
         .bytes = &request.least},
        {"-e, --max-bytes", "SIZE", "The last size (default 128M)", .bytes = &request.most},
        {"-f, --factor", "N", "Each size is N times the one before (default 2)",
         .number = &request.factor, .low = 2, .high = INT32_MAX},
        cli_dtype_flag(&dtype, "The type of the elements (default fp32)"),
        {"--op", "sum|min|max", "The reduction, if it has one (default sum)", .choice = &op},
        {"--root", "RANK", "The root, if it has one (default 0)", .number = &root,
         .high = SLEY_MAX_RANKS - 1},
        {"--window", NULL, "Keep the buffers in a window", .on = &request.window},
        cli_time_flag(&request.milliseconds,
                      "Milliseconds to spend timing each size (default 100)"),
        {"--json", NULL, "Print a JSON list with an object for each size", .on = &request.json},
        cli_no_bind_flag(&request.launch.no_bind),
        {0},
    };
    const struct syntax syntax = {"[-n N] [-b SIZE] [-e SIZE] [-f N] [FLAGS]",
                                  "Time the collective over a range of sizes, out of place and in "
                                  "place, and count the wrong\n"
                                  "elements. A size is that of a rank's larger buffer.",
                                  .flags = flags};
    cli_parse(&syntax, words);
    if (request.most < 0)
        request.most = max64(request.least, 128 << 20);
    if (request.least > request.most)
        cli_misuse("the first size, %" PRId64 ", is more than --max-bytes", request.least);
    if (op && collective->origin != FROM_ALL)
        cli_misuse("it has no reduction, so --op does not apply");
    if (root >= 0 && !has_root(collective))
        cli_misuse("it has no root, so --root does not apply");
    launch_join(&request.launch);
    if (root >= request.launch.ranks)
        cli_misuse("--root is %" PRId64 ", but the last rank is %" PRId64, root,
                   request.launch.ranks - 1);
    request.op_name =
        collective->origin != FROM_ALL ? "none" : (const char *[]){"sum", "sum", "min", "max"}[op];
    request.common = (struct collective_trial){
        .collective = collective,
        .dtype = cli_dtype(dtype, SLEY_F32),
        .op = (const sley_op[]){SLEY_SUM, SLEY_SUM, SLEY_MIN, SLEY_MAX}[op],
        .root = (int)max64(root, 0)};
    return launch_communicator(&request.launch, run_sizes, &request);
}

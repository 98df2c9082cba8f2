/* sley bench get, put and signal: the forms of a transfer beside memcpy, over a sweep of sizes. */
#include "bench/onesided_trial.h"
#include "bench/results.h"
#include "cli.h"
#include "launch/launch.h"

#include <inttypes.h>

#define LEAST_BYTES (INT64_C(4) << 10)
#define MOST_BYTES (INT64_C(128) << 20)

struct column {
    int form;
    const char *name;
};

static const struct column transfer_columns[] = {
    {FORM_MEMCPY, "memcpy"},   {FORM_DIRECT, "direct"},   {FORM_STRIDED, "strided"},
    {FORM_ASYNC, "async"},     {FORM_STAGED, "staged"},   {FORM_PINGPONG, "pingpong"},
    {FORM_COMPUTE, "compute"}, {FORM_OVERLAP, "overlap"},
};

static const struct column round_trip_columns[] = {{FORM_SIGNAL, "signal"},
                                                   {FORM_CACHELINE, "cacheline"}};

struct request {
    struct onesided_trial trial;
    int64_t least_bytes;
    bool json;
    struct results results;
};

static sley_status record(const struct request *request, const struct column *columns, size_t count,
                          int64_t bytes, const double *us)
{
    sley_status st = SLEY_OK;
    for (size_t i = 0; i < count && st == SLEY_OK; i++) {
        if (us[columns[i].form] > 0)
            st = results_add(&request->results,
                             json_pack("{ss sI sf}", "form", columns[i].name, "bytes",
                                       (json_int_t)bytes, "us", us[columns[i].form]));
    }
    return st;
}

static sley_status time_round_trips(struct request *request)
{
    double us[ROUND_TRIP_FORMS];
    sley_status st = onesided_time_round_trips(&request->trial, us);
    if (st != SLEY_OK)
        return st;
    if (request->results.table) {
        printf("signal round trip: %.3f us", us[FORM_SIGNAL]);
        if (us[FORM_CACHELINE] > 0)
            printf(", %.2f times a bare cache-line exchange (%.3f us)",
                   us[FORM_SIGNAL] / us[FORM_CACHELINE], us[FORM_CACHELINE]);
        printf("\n\n");
    }
    return record(request, round_trip_columns, COUNT(round_trip_columns), sizeof(int64_t), us);
}

static void print_heading(void)
{
    printf("median microseconds; then speeds as a share of memcpy's, and the share of a transfer\n"
           "that computing hides\n\n%10s",
           "bytes");
    for (size_t i = 0; i < COUNT(transfer_columns); i++)
        printf(" %9s", transfer_columns[i].name);
    printf(" %7s %7s %7s\n", "direct", "strided", "hidden");
}

static void print_row(int64_t bytes, const double *us)
{
    printf("%10" PRId64, bytes);
    for (size_t i = 0; i < COUNT(transfer_columns); i++)
        printf(" %9.2f", us[transfer_columns[i].form]);
    printf(" %6.0f%% %6.0f%% %6.0f%%\n", 100 * us[FORM_MEMCPY] / us[FORM_DIRECT],
           100 * us[FORM_MEMCPY] / us[FORM_STRIDED],
           100 - 100 * (us[FORM_OVERLAP] - us[FORM_COMPUTE]) / us[FORM_DIRECT]);
    fflush(stdout);
}

static sley_status sweep(struct request *request)
{
    struct onesided_trial *trial = &request->trial;
    sley_status st = trial->operation == ONESIDED_SIGNAL ? time_round_trips(request) : SLEY_OK;
    if (st == SLEY_OK && request->results.table)
        print_heading();
    for (int64_t bytes = request->least_bytes; bytes <= trial->most_bytes && st == SLEY_OK;
         bytes *= 2) {
        double us[TRANSFER_FORMS];
        st = onesided_time_transfers(trial, us, bytes);
        if (st == SLEY_OK && request->results.table)
            print_row(bytes, us);
        if (st == SLEY_OK)
            st = record(request, transfer_columns, COUNT(transfer_columns), bytes, us);
    }
    return st;
}

static sley_status run_rank(sley_comm *comm, void *context)
{
    struct request *request = context;
    sley_status st = onesided_trial_open(&request->trial, comm);
    if (st == SLEY_OK && sley_comm_rank(comm) == 0) {
        request->results = results_open(comm, request->json);
        st = results_close(&request->results, sweep(request));
    }
    return st == SLEY_OK ? onesided_trial_close(&request->trial) : st;
}

static int onesided_main(char **words, enum onesided_operation operation, const char *about)
{
    struct launch launch = {.ranks = 2, .grace_seconds = LAUNCH_GRACE_SECONDS};
    struct request request = {
        .trial = {.operation = operation, .most_bytes = MOST_BYTES, .tile_bytes = 128 << 10},
        .least_bytes = LEAST_BYTES};
    int64_t milliseconds = 200;
    const struct flag flags[] = {
        {"-b, --min-bytes", "SIZE",
         "The first size, a multiple of 256; each next is double (default 4K)",
         .bytes = &request.least_bytes},
        {"-e, --max-bytes", "SIZE", "The last size (default 128M)",
         .bytes = &request.trial.most_bytes},
        {"--tile-bytes", "SIZE", "The size of a tile, for staged and pingpong (default 128K)",
         .bytes = &request.trial.tile_bytes},
        cli_time_flag(&milliseconds, "Milliseconds to spend timing each size (default 200)"),
        {"--json", NULL, "Print a JSON list of objects with form, bytes and us",
         .on = &request.json},
        cli_no_bind_flag(&launch.no_bind),
        {0},
    };
    cli_parse(&(struct syntax){"[-b SIZE] [-e SIZE] [FLAGS]", about, .flags = flags}, words);
    if (request.least_bytes == 0 || request.least_bytes % STRIDED_ROW_BYTES != 0)
        cli_misuse("--min-bytes takes a positive multiple of %d, not %" PRId64, STRIDED_ROW_BYTES,
                   request.least_bytes);
    if (request.least_bytes > request.trial.most_bytes)
        cli_misuse("the first size, %" PRId64 ", is more than --max-bytes", request.least_bytes);
    if (request.trial.tile_bytes == 0)
        cli_misuse("--tile-bytes must be at least 1");
    request.trial.seconds = (double)milliseconds / 1e3;
    launch_join(&launch);
    if (launch.ranks != 2)
        cli_misuse("it takes 2 ranks, and the job has %" PRId64, launch.ranks);
    return launch_communicator(&launch, run_rank, &request);
}

static int get_main(char **words)
{
    return onesided_main(words, ONESIDED_GET, "Time gets from a sleeping rank, beside memcpy.");
}

static int put_main(char **words)
{
    return onesided_main(words, ONESIDED_PUT, "Time puts to a sleeping rank, beside memcpy.");
}

static int signal_main(char **words)
{
    return onesided_main(words, ONESIDED_SIGNAL,
                         "Time a signal's round trip beside a bare cache-line exchange, and then\n"
                         "puts that are each followed by such a round trip.");
}

const struct command get_benchmark = {"get", "One-sided gets", get_main};
const struct command put_benchmark = {"put", "One-sided puts", put_main};
const struct command signal_benchmark = {"signal", "Signals, alone and after a put", signal_main};

/* sley bench get, put and signal: the forms of a transfer beside memcpy, over a sweep of sizes. */
#include "bench/onesided_trial.h"
#include "cli.h"
#include "launch/launch.h"

#include <inttypes.h>
#include <jansson.h>

#define LEAST_BYTES (INT64_C(4) << 10)
#define MOST_BYTES (INT64_C(128) << 20)
#define BYTES_LIMIT (INT64_C(1) << 40)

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
    json_t *list;
};

static sley_status record(const struct request *request, const struct column *columns, size_t count,
                          int64_t bytes, const double *us)
{
    for (const struct column *column = columns; column < columns + count; column++) {
        if (us[column->form] > 0 &&
            json_array_append_new(request->list,
                                  json_pack("{ss sI sf}", "form", column->name, "bytes",
                                            (json_int_t)bytes, "us", us[column->form])))
            return sley_fail(SLEY_ENOMEM, "out of memory");
    }
    return SLEY_OK;
}

static sley_status time_round_trips(struct request *request)
{
    double us[ROUND_TRIP_FORMS];
    sley_status st = onesided_time_round_trips(&request->trial, us);
    if (st != SLEY_OK)
        return st;
    if (!request->json) {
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
    if (st == SLEY_OK && !request->json)
        print_heading();
    for (int64_t bytes = request->least_bytes; bytes <= trial->most_bytes && st == SLEY_OK;
         bytes *= 2) {
        double us[TRANSFER_FORMS];
        st = onesided_time_transfers(trial, us, bytes);
        if (st == SLEY_OK && !request->json)
            print_row(bytes, us);
        if (st == SLEY_OK)
            st = record(request, transfer_columns, COUNT(transfer_columns), bytes, us);
    }
    if (st == SLEY_OK && request->json) {
        json_dumpf(request->list, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        printf("\n");
    }
    return st == SLEY_OK ? cli_flush() : st;
}

static sley_status run_rank(sley_comm *comm, void *context)
{
    struct request *request = context;
    sley_status st = onesided_trial_open(&request->trial, comm);
    if (st == SLEY_OK && sley_comm_rank(comm) == 0) {
        request->list = json_array();
        st = sweep(request);
        json_decref(request->list);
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
        {"--min", "BYTES", "The first size, a multiple of 256; each next is double (default 4096)",
         .number = &request.least_bytes, .low = STRIDED_ROW_BYTES, .high = BYTES_LIMIT},
        {"--max", "BYTES", "The largest size (default 134217728)",
         .number = &request.trial.most_bytes, .low = STRIDED_ROW_BYTES, .high = BYTES_LIMIT},
        {"--tile", "BYTES", "The size of a tile, for staged and pingpong (default 131072)",
         .number = &request.trial.tile_bytes, .low = 1, .high = BYTES_LIMIT},
        {"--time", "MS", "Milliseconds to spend timing each size (default 200)",
         .number = &milliseconds, .high = 3600000},
        {"--json", NULL, "Print a JSON list of objects with form, bytes and us",
         .on = &request.json},
        cli_no_bind_flag(&launch.no_bind),
        {0},
    };
    cli_parse(&(struct syntax){"[FLAGS]", about, .flags = flags}, words);
    if (request.least_bytes % STRIDED_ROW_BYTES != 0)
        cli_misuse("--min takes a multiple of %d, not %" PRId64, STRIDED_ROW_BYTES,
                   request.least_bytes);
    if (request.least_bytes > request.trial.most_bytes)
        cli_misuse("--min is %" PRId64 ", which is more than --max, %" PRId64, request.least_bytes,
                   request.trial.most_bytes);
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

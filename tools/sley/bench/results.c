#include "bench/results.h"

#include "cli.h"
#include "util.h"

struct results results_open(const sley_comm *comm, bool json)
{
    bool prints = sley_comm_rank(comm) == 0;
    return (struct results){prints && !json, prints && json, json_array()};
}

sley_status results_add(const struct results *results, json_t *object)
{
    return json_array_append_new(results->list, object) == 0
               ? SLEY_OK
               : sley_fail(SLEY_ENOMEM, "out of memory");
}

sley_status results_close(const struct results *results, sley_status status)
{
    if (status == SLEY_OK && results->as_list) {
        json_dumpf(results->list, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        printf("\n");
    }
    json_decref(results->list);
    return status == SLEY_OK ? cli_flush() : status;
}

void results_print_ranks(const sley_comm *comm)
{
    int ranks = sley_comm_size(comm);
    int threads = sley_comm_threads(comm);
    printf("%d rank%s of %d thread%s", ranks, plural(ranks), threads, plural(threads));
}

/* A benchmark's results, which rank 0 prints: a table as they come, or a JSON list at the end. */
#ifndef SLEY_TOOL_BENCH_RESULTS_H
#define SLEY_TOOL_BENCH_RESULTS_H

#include <sley/sley.h>

#include <jansson.h>

struct results {
    bool table;   /* the caller prints the table */
    bool as_list; /* results_close() prints the list */
    json_t *list;
};

struct results results_open(const sley_comm *comm, bool json);

/* Takes over `object`, where null stands for memory that ran out. */
sley_status results_add(const struct results *results, json_t *object);

/* Print the list unless `status` is a failure, and free it. Returns the first failure. */
sley_status results_close(const struct results *results, sley_status status);

/* Begin a heading: "2 ranks of 1 thread". */
void results_print_ranks(const sley_comm *comm);

#endif

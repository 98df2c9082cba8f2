/* Flight records, as `sley top` and `sley explain` hold them. docs/hangs.md gives their format. */
#ifndef SLEY_TOOL_FLIGHT_RECORD_H
#define SLEY_TOOL_FLIGHT_RECORD_H

#include "util.h"

#include <jansson.h>

#define MAX_OPERATIONS 64

struct operation {
    int64_t number, age_us;
    const char *stamp; /* equal for calls that agree */
    const char *call;
};

struct rank_record {
    int rank, pid;
    const char *host, *state;
    int mirror;
    int64_t time; /* of the record that it came from */
    int64_t entered, finished, lag_us, wait_us;
    const char *waits_in; /* null if it is not waiting */
    int awaited;          /* or -1 */
    int64_t waited_us;
    const json_t *members; /* of the barrier that it waits in */
    int operation_count;
    struct operation operations[MAX_OPERATIONS];
};

/* One communicator, as all the hosts that told of it saw it. */
struct record {
    struct record *next;
    const char *name, *hash;
    int started, size;
    int64_t time;
    const char *failure; /* or null */
    const json_t *blamed;
    struct rank_record *ranks;
};

/* Zeroed, it is empty. Strings last until it is released. */
struct records {
    struct pool pool;
    json_t *sources;
    struct record *first; /* in the order that they came */
};

/* Add one host's record, from `origin`. */
sley_status records_add(struct records *records, const char *text, size_t bytes,
                        const char *origin);

void records_release(struct records *records);

/* Operation `number` of a rank, or null if it is not on record. */
const struct operation *operation_of(const struct rank_record *rank, int64_t number);

/* Whether a JSON array has `rank`. */
bool list_has(const json_t *list, int rank);

#endif

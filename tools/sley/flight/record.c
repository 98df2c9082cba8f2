#include "flight/record.h"

#include <string.h>

const struct operation *operation_of(const struct rank_record *rank, int64_t number)
{
    for (int i = 0; i < rank->operation_count; i++) {
        if (rank->operations[i].number == number)
            return &rank->operations[i];
    }
    return NULL;
}

bool list_has(const json_t *list, int rank)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (json_is_integer(item) && json_integer_value(item) == rank)
            return true;
    }
    return false;
}

static bool read_operations(struct rank_record *rank, json_t *list, json_error_t *error)
{
    size_t count = json_array_size(list);
    for (size_t i = count > MAX_OPERATIONS ? count - MAX_OPERATIONS : 0; i < count; i++) {
        struct operation *operation = &rank->operations[rank->operation_count++];
        json_int_t number = 0;
        json_int_t age = 0;
        if (json_unpack_ex(json_array_get(list, i), error, 0, "{sIsIssss}", "number", &number,
                           "age_us", &age, "stamp", &operation->stamp, "call", &operation->call))
            return false;
        operation->number = number;
        operation->age_us = age;
    }
    return true;
}

static bool read_rank(struct rank_record *rank, json_t *from, int size, json_error_t *error)
{
    json_int_t numbers[5] = {0};
    json_t *waiting = NULL;
    json_t *operations = NULL;
    json_t *members = NULL;
    if (json_unpack_ex(from, error, 0, "{sssisbsssIsIsIsIsoso}", "host", &rank->host, "pid",
                       &rank->pid, "mirror", &rank->mirror, "state", &rank->state, "entered",
                       &numbers[0], "finished", &numbers[1], "lag_us", &numbers[2], "wait_us",
                       &numbers[3], "waiting", &waiting, "operations", &operations) ||
        (!json_is_null(waiting) &&
         json_unpack_ex(waiting, error, 0, "{sssisIs?o}", "in", &rank->waits_in, "for",
                        &rank->awaited, "us", &numbers[4], "members", &members)))
        return false;
    rank->entered = numbers[0];
    rank->finished = numbers[1];
    rank->lag_us = numbers[2];
    rank->wait_us = numbers[3];
    rank->waited_us = numbers[4];
    rank->members = members;
    if (!rank->waits_in || rank->awaited < 0 || rank->awaited >= size)
        rank->awaited = -1;
    /* One that stopped or ended a moment ago still has a fresh poll. */
    if (strcmp(rank->state, "alive") != 0)
        rank->waits_in = NULL;
    return read_operations(rank, operations, error);
}

/* A rank's own host knows it best. Of the others, one that saw it go knows more than the rest. */
static int authority_of(const struct rank_record *rank)
{
    return !rank->mirror ? 2 : strcmp(rank->state, "dead") == 0 || strcmp(rank->state, "lost") == 0;
}

static void merge_rank(struct rank_record *kept, const struct rank_record *other)
{
    int lead = kept->state ? authority_of(other) - authority_of(kept) : 1;
    if (lead > 0 || (lead == 0 && other->time > kept->time))
        *kept = *other;
}

static struct record *find_record(struct records *records, const struct record *head)
{
    struct record **link = &records->first;
    while (*link && (strcmp((*link)->hash, head->hash) != 0 || (*link)->size != head->size))
        link = &(*link)->next;
    if (!*link) {
        struct record *record = pool_alloc(&records->pool, 1, sizeof *record);
        struct rank_record *ranks = pool_alloc(&records->pool, head->size, sizeof *ranks);
        if (!record || !ranks)
            return NULL;
        *record = *head;
        record->ranks = ranks;
        *link = record;
    }
    struct record *record = *link;
    if (head->failure && (!record->failure || head->time < record->time)) {
        record->failure = head->failure;
        record->blamed = head->blamed;
        record->time = head->time;
    }
    return record;
}

static sley_status fail_damaged(const char *origin, const char *why)
{
    return sley_fail(SLEY_EINVAL, "%s: the flight record is damaged: %s", origin, why);
}

static sley_status read_record(struct records *records, json_t *root, const char *origin)
{
    const char *format = json_string_value(json_object_get(root, "format"));
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    if (!format || strcmp(format, "sley-flight") != 0)
        return sley_fail(SLEY_EINVAL, "%s is JSON, but not a flight record", origin);
    if (version < 1)
        return fail_damaged(origin, "its version must be a whole number");
    if (version != SLEY_FLIGHT_VERSION)
        return sley_fail(SLEY_EINVAL, "%s has format %lld, and Sley %s reads format %d", origin,
                         (long long)version, sley_version(), SLEY_FLIGHT_VERSION);
    struct record head = {0};
    json_error_t error;
    json_int_t time = 0;
    json_t *failure = NULL;
    json_t *blamed = NULL;
    json_t *ranks = NULL;
    if (json_unpack_ex(root, &error, 0, "{sssssbsIsoso}", "name", &head.name, "hash", &head.hash,
                       "started", &head.started, "time", &time, "failure", &failure, "ranks",
                       &ranks) ||
        (!json_is_null(failure) &&
         json_unpack_ex(failure, &error, 0, "{ssso}", "message", &head.failure, "ranks", &blamed)))
        return fail_damaged(origin, error.text);
    if (json_array_size(ranks) < 1 || json_array_size(ranks) > SLEY_MAX_RANKS)
        return fail_damaged(origin, "it must have from 1 to 1024 ranks");
    for (size_t i = 0; i < json_array_size(blamed); i++) {
        if (!json_is_integer(json_array_get(blamed, i)))
            return fail_damaged(origin, "the failure's ranks must be whole numbers");
    }
    head.size = (int)json_array_size(ranks);
    head.time = time;
    head.blamed = blamed;
    /* All are read before any is kept, so that a damaged record adds nothing. */
    struct record *record = NULL;
    for (int i = 0; i < 2 * head.size; i++) {
        struct rank_record rank = {.rank = i % head.size, .time = time};
        if (!read_rank(&rank, json_array_get(ranks, rank.rank), head.size, &error))
            return fail_damaged(origin, error.text);
        if (i == head.size && !(record = find_record(records, &head)))
            return SLEY_ENOMEM;
        if (record)
            merge_rank(&record->ranks[rank.rank], &rank);
    }
    return SLEY_OK;
}

sley_status records_add(struct records *records, const char *text, size_t bytes, const char *origin)
{
    if (bytes >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return sley_fail(SLEY_EINVAL, "%s is in UTF-16; save it as UTF-8", origin);
    if (bytes >= 2 && memcmp(text, "\x1f\x8b", 2) == 0)
        return sley_fail(SLEY_EINVAL, "%s is compressed; unpack it with gunzip", origin);
    if (bytes == 0)
        return sley_fail(SLEY_EINVAL, "%s is empty", origin);
    sley_status st = SLEY_OK;
    /* Records that were joined with cat, or printed by `sley top --json`, follow one another. */
    for (size_t at = 0; st == SLEY_OK && at < bytes;) {
        if (bytes - at >= 3 && memcmp(text + at, "\xef\xbb\xbf", 3) == 0)
            at += 3;
        json_error_t error;
        json_t *root = json_loadb(text + at, bytes - at, JSON_DISABLE_EOF_CHECK, &error);
        if (!root)
            return sley_fail(SLEY_EINVAL, "%s is not a whole flight record: %s, at byte %zu",
                             origin, error.text, at + error.position);
        records->sources = records->sources ? records->sources : json_array();
        if (json_array_append_new(records->sources, root) != 0)
            return sley_fail(SLEY_ENOMEM, "out of memory");
        st = read_record(records, root, origin);
        for (at += error.position; at < bytes && text[at] && strchr(" \t\r\n", text[at]);)
            at++;
    }
    return st;
}

void records_release(struct records *records)
{
    json_decref(records->sources);
    pool_release(&records->pool);
    *records = (struct records){0};
}

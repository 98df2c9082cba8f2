#include "comm/flight.h"

#include "base/text.h"
#include "kernel/reduce.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

/* Every store here is a release, paired with the readers' loads: one that sees a new word also
 * sees the cleared lock before it, and one that sees the new number sees all the words. */
#define PUBLISH(word, value) atomic_store_explicit(word, value, memory_order_release)

uint32_t sley_flight_enter(struct sley_flight *flight, const struct sley_stamp *stamp)
{
    /* Relaxed: only the holder of the rank's turn writes it. */
    uint64_t number = atomic_load_explicit(&flight->entered, memory_order_relaxed) + 1;
    struct sley_flight_entry *entry = &flight->ring[number % SLEY_FLIGHT_DEPTH];
    uint64_t words[SLEY_STAMP_WORDS];
    memcpy(words, stamp, sizeof words);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);

    /* The words' shares do not wait for each other, as a chain of mixes would. */
    static const uint64_t factors[SLEY_STAMP_WORDS] = {0xbf58476d1ce4e5b9, 0x94d049bb133111eb,
                                                       0xff51afd7ed558ccd, 0xc4ceb9fe1a85ec53,
                                                       0xd6e8feb86659fd93};
    uint64_t hash = number;
    PUBLISH(&entry->number, 0);
    PUBLISH(&entry->entered_ns, now.tv_sec * INT64_C(1000000000) + now.tv_nsec);
    for (int i = 0; i < SLEY_STAMP_WORDS; i++) {
        PUBLISH(&entry->stamp[i], words[i]);
        hash += words[i] * factors[i];
    }
    PUBLISH(&entry->number, number);
    PUBLISH(&flight->entered, number);
    return (uint32_t)(sley_mix(0, hash) >> 32);
}

void sley_flight_refuse(struct sley_flight *flight, enum sley_call_kind kind, const char *reason)
{
    uint64_t number = atomic_load(&flight->entered) + 1;
    size_t length = strnlen(reason, sizeof flight->refusal - 1);
    PUBLISH(&flight->refusal_number, 0);
    for (size_t i = 0; i <= length; i++)
        PUBLISH(&flight->refusal[i], i < length ? reason[i] : '\0');
    PUBLISH(&flight->refusal_number, number);
    sley_flight_enter(flight, &(struct sley_stamp){.kind = kind, .refused = 1});
}

bool sley_flight_stamp(const struct sley_flight *flight, uint64_t number, struct sley_stamp *stamp)
{
    const struct sley_flight_entry *entry = &flight->ring[number % SLEY_FLIGHT_DEPTH];
    if (number == 0 || atomic_load(&entry->number) != number)
        return false;
    uint64_t words[SLEY_STAMP_WORDS];
    for (int i = 0; i < SLEY_STAMP_WORDS; i++)
        words[i] = atomic_load(&entry->stamp[i]);
    memcpy(stamp, words, sizeof words);
    return atomic_load(&entry->number) == number;
}

static void describe_refusal(char *text, size_t size, const struct sley_flight *flight,
                             uint64_t number)
{
    char reason[sizeof flight->refusal] = "";
    bool current = atomic_load(&flight->refusal_number) == number;
    for (size_t i = 0; i + 1 < sizeof reason; i++)
        reason[i] = atomic_load(&flight->refusal[i]);
    if (current && atomic_load(&flight->refusal_number) == number)
        sley_append(text, size, "(refused: %s)", reason);
    else
        sley_append(text, size, "(refused)");
}

/* Which members of a stamp describe a call that moves elements. */
enum {
    HAS_COUNT = 1,
    HAS_COUNTS = 2,
    HAS_TYPE = 4,
    HAS_OP = 8,
    HAS_ROOT = 16
};

static const struct {
    const char *name;
    unsigned members;
} kinds[] = {
    {"a call that is no longer on record", 0},
    [SLEY_CALL_BARRIER] = {"barrier", 0},
    [SLEY_CALL_ALLREDUCE] = {"allreduce", HAS_COUNT | HAS_OP},
    [SLEY_CALL_GMM_ALLREDUCE] = {"gmm_allreduce", 0},
    [SLEY_CALL_WINDOW_CREATE] = {"window_create", 0},
    [SLEY_CALL_WINDOW_DESTROY] = {"window_destroy", 0},
    [SLEY_CALL_SPLIT] = {"split", 0},
    [SLEY_CALL_DUPLICATE] = {"duplicate", 0},
    [SLEY_CALL_GROW] = {"grow", 0},
    [SLEY_CALL_ATTACH_CUDA] = {"attach_cuda", 0},
    [SLEY_CALL_FINALIZE] = {"finalize", 0},
    [SLEY_CALL_REDUCE] = {"reduce", HAS_COUNT | HAS_OP | HAS_ROOT},
    [SLEY_CALL_BROADCAST] = {"broadcast", HAS_COUNT | HAS_ROOT},
    [SLEY_CALL_ALLGATHER] = {"allgather", HAS_COUNT},
    [SLEY_CALL_ALLGATHERV] = {"allgatherv", HAS_COUNT | HAS_COUNTS},
    [SLEY_CALL_REDUCE_SCATTER] = {"reduce_scatter", HAS_COUNT | HAS_OP},
    [SLEY_CALL_REDUCE_SCATTERV] = {"reduce_scatterv", HAS_COUNT | HAS_COUNTS | HAS_OP},
    [SLEY_CALL_ALLTOALL] = {"alltoall", HAS_COUNT},
    [SLEY_CALL_ALLTOALLV] = {"alltoallv", HAS_TYPE},
    [SLEY_CALL_GATHER] = {"gather", HAS_COUNT | HAS_ROOT},
    [SLEY_CALL_SCATTER] = {"scatter", HAS_COUNT | HAS_ROOT},
    [SLEY_CALL_GMM_REDUCE_SCATTER] = {"gmm_reduce_scatter", 0},
    [SLEY_CALL_ALLGATHER_MATMUL] = {"allgather_matmul", 0},
    [SLEY_CALL_ALLREDUCE_NORM] = {"allreduce_norm", 0},
    [SLEY_CALL_UNNAMED] = {"a collective", 0},
    [SLEY_CALL_MOE_DISPATCH] = {"moe_dispatch", 0},
    [SLEY_CALL_MOE_COMBINE] = {"moe_combine", 0},
};

const char *sley_call_name(enum sley_call_kind kind)
{
    return kind < SLEY_COUNT(kinds) && kinds[kind].name ? kinds[kind].name : "operation";
}

static void describe_elements(char *text, size_t size, const struct sley_stamp *stamp)
{
    unsigned members = kinds[stamp->kind].members;
    sley_append(text, size, "(");
    if (members & HAS_COUNT)
        sley_append(text, size, "%" PRIu64 " x ", stamp->count);
    sley_append(text, size, "%s", sley_dtype_name(stamp->dtype));
    if (members & HAS_COUNTS)
        sley_append(text, size, " in all, hash of the counts %08" PRIx32, (uint32_t)stamp->detail);
    if (stamp->groups != 0)
        sley_append(text, size, " merged from %" PRIu32 " calls, hash of the counts %08" PRIx32,
                    stamp->groups, (uint32_t)stamp->detail);
    if (members & HAS_OP)
        sley_append(text, size, ", %s", sley_op_name(stamp->op));
    if (members & HAS_ROOT)
        sley_append(text, size, ", root %" PRId32, stamp->root);
    sley_append(text, size, ")");
}

static void describe_moe(char *text, size_t size, const struct sley_stamp *stamp)
{
    sley_append(text, size, "(top %" PRId32 " of %" PRIu32 " experts, ", stamp->root,
                stamp->groups);
    if (stamp->dtype != SLEY_DTYPE_NONE)
        sley_append(text, size, "rows of %" PRIu64 " x %s%s, ", stamp->width,
                    stamp->op ? "quantised " : "", sley_dtype_name(stamp->dtype));
    if (stamp->count != 0)
        sley_append(text, size, "on the route of operation %" PRIu64 ", ", stamp->count);
    sley_append(text, size, "hash of the experts' placement %08" PRIx32 ")",
                (uint32_t)stamp->detail);
}

static void describe_arguments(char *text, size_t size, const struct sley_stamp *stamp)
{
    switch (stamp->kind) {
    case SLEY_CALL_GMM_ALLREDUCE:
    case SLEY_CALL_GMM_REDUCE_SCATTER:
        sley_append(text, size,
                    "(groups %u, rows %" PRIu64 ", first N %" PRIu64 ", %s to %s, hash of the "
                    "%sgroups' rows and N %08" PRIx32 ")",
                    stamp->groups, stamp->count, stamp->width, sley_dtype_name(stamp->dtype),
                    sley_dtype_name(stamp->out_dtype),
                    stamp->kind == SLEY_CALL_GMM_ALLREDUCE ? "" : "split and the ",
                    (uint32_t)stamp->detail);
        break;
    case SLEY_CALL_ALLGATHER_MATMUL:
        sley_append(
            text, size, "(rows %" PRIu64 ", K %" PRIu64 ", %s, hash of the split %08" PRIx32 ")",
            stamp->count, stamp->width, sley_dtype_name(stamp->dtype), (uint32_t)stamp->detail);
        break;
    case SLEY_CALL_ALLREDUCE_NORM:
        sley_append(text, size,
                    "(rows %" PRIu64 ", N %" PRIu64 ", %s, %s residual, hash of the norm's options "
                    "%08" PRIx32 ")",
                    stamp->count, stamp->detail, sley_dtype_name(stamp->dtype),
                    stamp->out_dtype ? sley_dtype_name(stamp->out_dtype) : "no", stamp->op);
        break;
    case SLEY_CALL_GROW:
        sley_append(text, size, "(to %" PRIu64 " ranks, hash of the id %08" PRIx32 ")",
                    stamp->count, (uint32_t)stamp->detail);
        break;
    case SLEY_CALL_MOE_DISPATCH:
    case SLEY_CALL_MOE_COMBINE:
        describe_moe(text, size, stamp);
        break;
    case SLEY_CALL_WINDOW_CREATE:
    case SLEY_CALL_WINDOW_DESTROY:
        sley_append(text, size, "(window %" PRIu64 ", %" PRIu64 " bytes)", stamp->detail,
                    stamp->count);
        break;
    default:
        if (kinds[stamp->kind].members != 0)
            describe_elements(text, size, stamp);
        break;
    }
}

void sley_flight_describe(char *text, size_t size, const struct sley_flight *flight,
                          uint64_t number)
{
    struct sley_stamp stamp;
    if (!sley_flight_stamp(flight, number, &stamp) || stamp.kind >= SLEY_COUNT(kinds) ||
        !kinds[stamp.kind].name)
        stamp = (struct sley_stamp){0};
    sley_append(text, size, "%s", kinds[stamp.kind].name);
    if (stamp.refused)
        describe_refusal(text, size, flight, number);
    else
        describe_arguments(text, size, &stamp);
}

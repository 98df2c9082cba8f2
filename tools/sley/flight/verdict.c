#include "flight/verdict.h"

#include <inttypes.h>
#include <string.h>

/* Shorter waits are the ordinary course of a job. */
#define STALL_US 1000000

#define SAY(...) append(verdict->text, sizeof verdict->text, __VA_ARGS__)

static int count_of(const bool *ranks, int size)
{
    int count = 0;
    for (int r = 0; r < size; r++)
        count += ranks[r];
    return count;
}

/* Append "rank 2" or "ranks 0, 2, 5-9". */
static void append_ranks(char *text, size_t size, const bool *ranks, int count)
{
    const char *before = count_of(ranks, count) == 1 ? "rank " : "ranks ";
    for (int r = 0; r < count; r++) {
        int first = r;
        while (ranks[first] && r + 1 < count && ranks[r + 1])
            r++;
        if (!ranks[first])
            continue;
        append(text, size, "%s%d", before, first);
        if (r > first)
            append(text, size, r > first + 1 ? "-%d" : ", %d", r);
        before = ", ";
    }
}

static bool is(const struct rank_record *rank, const char *state)
{
    return strcmp(rank->state, state) == 0;
}

static bool waits_in(const struct rank_record *rank, const char *activity)
{
    return rank->waits_in && strcmp(rank->waits_in, activity) == 0;
}

static void say_rank(struct verdict *verdict, const struct rank_record *rank)
{
    SAY("rank %d (pid %d on %s)", rank->rank, rank->pid, rank->host);
}

static void say_operation(struct verdict *verdict, const struct rank_record *rank, int64_t number)
{
    const struct operation *operation = operation_of(rank, number);
    SAY("operation %" PRId64 "%s%s", number, operation ? ", " : "",
        operation ? operation->call : "");
}

/* Say who the blamed ranks are, and return the first. */
static const struct rank_record *say_blamed(struct verdict *verdict, const struct record *record)
{
    const struct rank_record *first = record->ranks;
    while (!verdict->blamed[first->rank])
        first++;
    if (count_of(verdict->blamed, record->size) > 1) {
        append_ranks(verdict->text, sizeof verdict->text, verdict->blamed, record->size);
        SAY(" are at fault: ");
    }
    say_rank(verdict, first);
    return first;
}

static void say_last_step(struct verdict *verdict, const struct rank_record *rank)
{
    if (rank->entered == 0) {
        SAY(" before its first operation");
        return;
    }
    SAY(rank->finished >= rank->entered ? " after " : " during ");
    say_operation(verdict, rank, rank->entered);
}

static bool find_absent(struct verdict *verdict, const struct record *record)
{
    if (record->started)
        return false;
    for (int r = 0; r < record->size; r++)
        verdict->blamed[r] = !is(&record->ranks[r], "alive");
    SAY("starting");
    if (count_of(verdict->blamed, record->size) > 0) {
        SAY(": waiting for ");
        append_ranks(verdict->text, sizeof verdict->text, verdict->blamed, record->size);
        SAY(" to join");
    }
    return true;
}

static bool find_dead(struct verdict *verdict, const struct record *record)
{
    for (int r = 0; r < record->size; r++)
        verdict->blamed[r] = is(&record->ranks[r], "dead") || is(&record->ranks[r], "lost");
    if (count_of(verdict->blamed, record->size) == 0)
        return false;
    const struct rank_record *first = say_blamed(verdict, record);
    SAY(is(first, "dead") ? " died" : " fell silent, with its host,");
    say_last_step(verdict, first);
    return true;
}

static int followers(const struct record *record, const struct operation *operation)
{
    int count = 0;
    for (int r = 0; r < record->size; r++) {
        const struct operation *theirs = operation_of(&record->ranks[r], operation->number);
        count += theirs && strcmp(theirs->stamp, operation->stamp) == 0;
    }
    return count;
}

/* The call that most ranks made stands, and any other is at fault. */
static bool differs_at(struct verdict *verdict, const struct record *record, int64_t number)
{
    const struct operation *usual = NULL;
    int usual_rank = 0;
    int most = 0;
    for (int r = 0; r < record->size; r++) {
        const struct operation *operation = operation_of(&record->ranks[r], number);
        if (!operation || (usual && strcmp(usual->stamp, operation->stamp) == 0))
            continue;
        int count = followers(record, operation);
        if (count > most) {
            usual = operation;
            usual_rank = r;
            most = count;
        }
    }
    for (int r = 0; r < record->size; r++) {
        const struct operation *operation = operation_of(&record->ranks[r], number);
        verdict->blamed[r] = usual && operation && strcmp(usual->stamp, operation->stamp) != 0;
    }
    if (!usual || count_of(verdict->blamed, record->size) == 0)
        return false;
    const struct rank_record *first = say_blamed(verdict, record);
    SAY(" called %s as operation %" PRId64 ", but rank %d called %s",
        operation_of(first, number)->call, number, usual_rank, usual->call);
    return true;
}

static bool find_mismatch(struct verdict *verdict, const struct record *record)
{
    /* No rank gets past an operation on which calls differ, so the slowest has it or is near. */
    const struct rank_record *ranks = record->ranks;
    int64_t tried = -1;
    for (int r = 0; r < record->size; r++) {
        for (int i = 0; i < ranks[r].operation_count; i++) {
            int64_t number = ranks[r].operations[i].number;
            if (number > tried && differs_at(verdict, record, number))
                return true;
            tried = max64(tried, number);
        }
    }
    return false;
}

/* Whether `waiter` cannot go on before `other` does. */
static bool needs(const struct rank_record *waiter, const struct rank_record *other)
{
    if (waits_in(waiter, "barrier"))
        return list_has(waiter->members, other->rank) && !waits_in(other, "barrier");
    return waiter->awaited == other->rank ||
           (waits_in(waiter, "collective") && other->entered < waiter->entered);
}

static void say_awaited(struct verdict *verdict, const struct rank_record *waiter,
                        const struct rank_record *culprit)
{
    if (waits_in(waiter, "collective")) {
        SAY(culprit->entered < waiter->entered ? " has not entered " : " has stalled in ");
        say_operation(verdict, waiter, waiter->entered);
    } else if (waits_in(waiter, "barrier")) {
        SAY(" has not come to the barrier that rank %d is at", waiter->rank);
    } else {
        SAY(" keeps rank %d waiting for a %s", waiter->rank, waiter->waits_in);
    }
    if (is(culprit, "stopped"))
        SAY("; its process is stopped");
    else if (!is(culprit, "alive"))
        SAY("; it has %s", culprit->state);
}

/* Those at fault are needed by a waiting rank, and wait for nobody themselves. */
static bool find_stall(struct verdict *verdict, const struct record *record)
{
    const struct rank_record *ranks = record->ranks;
    bool stalled[SLEY_MAX_RANKS];
    for (int r = 0; r < record->size; r++)
        stalled[r] = ranks[r].waits_in && (ranks[r].waited_us >= STALL_US || record->failure);
    if (count_of(stalled, record->size) == 0)
        return false;
    const struct rank_record *victim = NULL;
    for (int r = record->size - 1; r >= 0; r--) {
        for (int w = 0; !ranks[r].waits_in && !verdict->blamed[r] && w < record->size; w++) {
            verdict->blamed[r] = stalled[w] && needs(&ranks[w], &ranks[r]);
            victim = verdict->blamed[r] ? &ranks[w] : victim;
        }
    }
    if (victim) {
        say_awaited(verdict, victim, say_blamed(verdict, record));
        return true;
    }
    bool open = false; /* some wait could be ended by any rank */
    for (int r = 0; r < record->size; r++)
        open = open || (stalled[r] && ranks[r].awaited < 0 && !ranks[r].members);
    bool all = count_of(stalled, record->size) == record->size;
    for (int r = 0; r < record->size; r++)
        verdict->blamed[r] = open && !all ? !ranks[r].waits_in : stalled[r];
    SAY(open && !all ? "a signal or message from any rank is awaited by " : "deadlock among ");
    append_ranks(verdict->text, sizeof verdict->text, stalled, record->size);
    return true;
}

static void say_healthy(struct verdict *verdict, const struct record *record)
{
    const struct rank_record *latest = record->ranks;
    int64_t entered = 0;
    for (int r = 0; r < record->size; r++) {
        latest = record->ranks[r].lag_us > latest->lag_us ? &record->ranks[r] : latest;
        entered = max64(entered, record->ranks[r].entered);
    }
    SAY("no rank is held up, after %" PRId64 " operation%s", entered, plural(entered));
    if (latest->lag_us >= 1000)
        SAY("; rank %d lags most, by %.3f s in all", latest->rank, (double)latest->lag_us / 1e6);
}

static bool agrees_with_failure(const struct verdict *verdict, const struct record *record)
{
    for (int r = 0; r < record->size; r++) {
        if (verdict->blamed[r] && !list_has(record->blamed, r))
            return false;
    }
    return count_of(verdict->blamed, record->size) > 0;
}

void verdict_find(struct verdict *verdict, const struct record *record)
{
    static bool (*const finders[])(struct verdict *, const struct record *) = {
        find_absent, find_dead, find_mismatch, find_stall};
    /* After a failure ranks go on to leave or be killed, so only the first cause counts. */
    for (size_t i = 0; i < COUNT(finders); i++) {
        *verdict = (struct verdict){0};
        if (finders[i](verdict, record) &&
            (!record->failure || agrees_with_failure(verdict, record)))
            return;
    }
    *verdict = (struct verdict){0};
    for (int r = 0; r < record->size; r++)
        verdict->blamed[r] = list_has(record->blamed, r);
    if (record->failure)
        SAY("%s", record->failure);
    else
        say_healthy(verdict, record);
}

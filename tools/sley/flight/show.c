#include "flight/show.h"

#include "cli.h"
#include "flight/verdict.h"

#include <inttypes.h>
#include <string.h>

#define USUAL_ROWS 32

static void describe_wait(char *text, size_t size, const struct rank_record *rank)
{
    append(text, size, "waiting %.1f s", (double)rank->waited_us / 1e6);
    if (rank->awaited >= 0)
        append(text, size, " for rank %d", rank->awaited);
    if (strcmp(rank->waits_in, "collective") != 0)
        append(text, size, " (%s)", rank->waits_in);
}

static void show_rank(const struct rank_record *rank, bool blamed, int host_width)
{
    char state[128] = "";
    bool inside = rank->finished < rank->entered;
    if (rank->waits_in)
        describe_wait(state, sizeof state, rank);
    else
        append(state, sizeof state, "%s",
               strcmp(rank->state, "alive") != 0 ? rank->state
               : inside                          ? "working"
                                                 : "outside Sley");
    const struct operation *last = operation_of(rank, rank->entered);
    char step[640] = "";
    if (last)
        append(step, sizeof step, "%s %" PRId64 ", %s", inside ? "in" : "after", last->number,
               last->call);
    cli_print(stdout, "%c%4d  %-*s %8d %9.3f %9.3f  %-28s %s", blamed ? '*' : ' ', rank->rank,
              host_width, rank->host, rank->pid, (double)rank->lag_us / 1e6,
              (double)rank->wait_us / 1e6, state, last ? step : "none");
}

static void show_history(const struct rank_record *rank)
{
    for (int i = 0; i < rank->operation_count; i++) {
        const struct operation *operation = &rank->operations[i];
        cli_print(stdout, "%16" PRId64 "  %9.3f s before  %s", operation->number,
                  (double)operation->age_us / 1e6, operation->call);
    }
}

static void show_record(const struct record *record, bool all, bool history)
{
    struct verdict verdict;
    verdict_find(&verdict, record);
    int host_width = 4;
    int blamed = 0;
    for (int r = 0; r < record->size; r++) {
        host_width = (int)max64(host_width, min64((int64_t)strlen(record->ranks[r].host), 64));
        blamed += verdict.blamed[r];
    }
    cli_print(stdout, "Communicator %s, %d rank%s", *record->name ? record->name : record->hash,
              record->size, plural(record->size));
    printf(" %4s  %-*s %8s %9s %9s  %-28s %s\n", "RANK", host_width, "HOST", "PID", "LAG (s)",
           "WAIT (s)", "STATE", "OPERATION");
    int shown = 0;
    int others = (int)max64(USUAL_ROWS - blamed, 4);
    for (int r = 0; r < record->size; r++) {
        if (!all && (verdict.blamed[r] ? shown >= USUAL_ROWS : others-- <= 0))
            continue;
        shown++;
        show_rank(&record->ranks[r], verdict.blamed[r], host_width);
        if (history)
            show_history(&record->ranks[r]);
    }
    if (shown < record->size)
        printf("and %d more; --all shows them\n", record->size - shown);
    if (record->failure && strcmp(record->failure, verdict.text) != 0)
        cli_print(stdout, "Failure: %s", record->failure);
    cli_print(stdout, "Verdict: %s", verdict.text);
}

void records_show(const struct records *records, bool all, bool history)
{
    for (const struct record *record = records->first; record; record = record->next) {
        show_record(record, all, history);
        if (record->next)
            printf("\n");
    }
}

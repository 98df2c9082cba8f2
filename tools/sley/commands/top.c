/* sley top: what the ranks of running jobs are doing. */
#include "cli.h"
#include "flight/attach.h"
#include "flight/show.h"

#include <stdlib.h>
#include <unistd.h>

#define MAX_PIDS 1024

struct view {
    bool once, all, history, json;
    int pids[MAX_PIDS];
    int count;
};

static void print_json(const struct records *records)
{
    for (size_t i = 0; i < json_array_size(records->sources); i++) {
        json_dumpf(json_array_get(records->sources, i), stdout, JSON_COMPACT);
        printf("\n");
    }
}

static sley_status show(const struct view *view, bool again)
{
    struct records records = {0};
    sley_status st = records_attach(&records, view->pids, view->count);
    if (st == SLEY_OK && !records.first)
        st = sley_fail(SLEY_EINVAL,
                       again ? "the job has ended"
                             : "found no running communicator of this user's on this host");
    if (st == SLEY_OK && !view->once)
        printf("\033[H\033[2J");
    if (st == SLEY_OK && view->json)
        print_json(&records);
    else if (st == SLEY_OK)
        records_show(&records, view->all, view->history);
    records_release(&records);
    return st == SLEY_OK ? cli_flush() : st;
}

static int top_main(char **words)
{
    static struct view view;
    const struct flag flags[] = {
        {"-1, --once", .help = "Print once; the default unless the output is a terminal",
         .on = &view.once},
        {"--all", .help = "Show every rank, however many", .on = &view.all},
        {"--history", .help = "Show each rank's latest operations", .on = &view.history},
        {"--json", .help = "Print the flight records, one a line, as `sley explain` reads them",
         .on = &view.json},
        {0}};
    words = cli_parse(
        &(struct syntax){
            "[PID...]",
            "Show what each rank of a running or hung job is doing, and who is at fault.\n"
            "A PID is a rank's or a launcher's; with none, all of this user's jobs on this host\n"
            "are shown. The job takes no part, and is not disturbed.",
            flags, true},
        words);
    for (; *words; words++) {
        char *end = NULL;
        long pid = strtol(*words, &end, 10);
        if (*end || pid < 1 || pid > INT32_MAX)
            cli_misuse("'%s' is not a process id", *words);
        if (view.count == MAX_PIDS)
            cli_misuse("give at most %d process ids", MAX_PIDS);
        view.pids[view.count++] = (int)pid;
    }
    view.once = view.once || view.json || !isatty(STDOUT_FILENO);
    sley_status st = show(&view, false);
    while (st == SLEY_OK && !view.once) {
        sleep(1);
        st = show(&view, true);
    }
    return cli_exit_status(st);
}

const struct command top_command = {"top", "Show what the ranks of a running job are doing",
                                    top_main};

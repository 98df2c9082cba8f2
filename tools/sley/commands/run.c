/* sley run: start a program as the ranks of a job. */
#include "cli.h"
#include "launch/launch.h"
#include "launch/nodes.h"
#include "util.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As in a shell. */
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

struct task {
    char **program;
    int first_rank;
};

static sley_status describe_job(const struct roster *roster, const struct node *node, int ranks)
{
    struct pool pool = {0};
    const char *size = pool_printf(&pool, "%d", roster->size);
    /* Across nodes the port of --master is Sley's own. */
    int store_port = node->count == 1 && node->master ? node->port : roster->store_port;
    const char *const variables[][2] = {
        {"SLEY_JOB_ID", roster->id},
        {"WORLD_SIZE", size},
        {"LOCAL_WORLD_SIZE", pool_printf(&pool, "%d", ranks)},
        {"ROLE_WORLD_SIZE", size},
        {"ROLE_NAME", "default"},
        {"GROUP_RANK", pool_printf(&pool, "%d", (int)node->rank)},
        {"GROUP_WORLD_SIZE", pool_printf(&pool, "%d", (int)node->count)},
        {"MASTER_ADDR", node->host},
        {"MASTER_PORT", pool_printf(&pool, "%d", store_port)},
        {"TORCHELASTIC_RUN_ID", roster->id},
        {"TORCHELASTIC_RESTART_COUNT", "0"},
        {"TORCHELASTIC_MAX_RESTARTS", "0"},
        {"TORCHELASTIC_USE_AGENT_STORE", "False"},
        {"SLEY_ROOT", node->master},
    };
    /* As under torchrun, a lone rank keeps OpenMP's own default. */
    const char *const defaults[][2] = {{"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"},
                                       {"OMP_NUM_THREADS", "1"}};
    unsetenv("SLEY_ROOT"); /* an outer job's */
    sley_status st = set_variables(variables, COUNT(variables) - (node->count == 1), true);
    pool_release(&pool);
    return st == SLEY_OK ? set_variables(defaults, COUNT(defaults) - (ranks == 1), false) : st;
}

static int execute(int local_rank, void *context)
{
    const struct task *task = context;
    char **program = task->program;
    char local[16];
    char global[16];
    snprintf(local, sizeof local, "%d", local_rank);
    snprintf(global, sizeof global, "%d", task->first_rank + local_rank);
    const char *const variables[][2] = {
        {"RANK", global}, {"LOCAL_RANK", local}, {"ROLE_RANK", global}};
    if (set_variables(variables, COUNT(variables), true) != SLEY_OK)
        return EXIT_FAILURE;

    execvp(program[0], program);
    int error = errno;
    const char *cause = strerror(error);
    if (error == ENOENT && !strchr(program[0], '/'))
        cause = access(program[0], F_OK) == 0 ? "it is not in PATH; put ./ before its name"
                                              : "it is not found in PATH";
    else if (error == ENOENT && access(program[0], F_OK) == 0)
        cause = "its interpreter is missing; check its #! line, and that it has Unix line ends";
    sley_fail(SLEY_ESYSTEM, "cannot execute %s: %s", program[0], cause);
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static int run_main(char **words)
{
    struct launch launch = {.grace_seconds = LAUNCH_GRACE_SECONDS};
    struct node node = {.count = -1, .rank = -1};
    const struct flag flags[] = {
        cli_ranks_flag(&launch.ranks, "Number of ranks on this node; nodes may differ"),
        {"--nodes", "N", "Number of nodes, each with a launcher of its own (default 1)",
         .number = &node.count, .low = 1, .high = SLEY_MAX_RANKS},
        {"--node-rank", "R", "This node's number, from 0", .number = &node.rank,
         .high = SLEY_MAX_RANKS - 1},
        {"--master", "HOST:PORT", "Node 0's address, and a free port of it", .text = &node.master},
        {"--keep-going", NULL, "Let the other ranks live when one fails", .on = &launch.keep_going},
        {"--grace", "SECONDS", "Time that ranks get to end before they are killed (default 5)",
         .number = &launch.grace_seconds, .high = 86400},
        cli_no_bind_flag(&launch.no_bind),
        {0},
    };
    const struct syntax syntax = {
        "-n N [--nodes N --node-rank R --master HOST:PORT] [FLAGS] [--] PROGRAM [ARGUMENT...]",
        "Start PROGRAM N times, each on its share of the cores and with torchrun's environment.\n"
        "When a rank fails, say which and why, end the others, and exit with its status.",
        flags, .takes_operands = true};
    char **program = cli_parse(&syntax, words);
    if (!*program)
        cli_misuse("there is no PROGRAM to run");
    node_check(&node);

    struct roster roster;
    sley_status st = node_meet(&roster, &node, (int)launch.ranks);
    if (st == SLEY_OK)
        st = describe_job(&roster, &node, (int)launch.ranks);
    if (st != SLEY_OK)
        return cli_exit_status(st);
    launch.first_rank = roster.first_rank;
    return launch_processes(&launch, execute, &(struct task){program, roster.first_rank});
}

const struct command run_command = {"run", "Start a program as the ranks of a job", run_main};

/* sley run: start a program as the ranks of a job. */
#include "cli.h"
#include "launch/launch.h"
#include "util.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#define USUAL_MASTER_PORT 29500

/* As in a shell. */
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* A port for PyTorch's store, which rank 0 opens if it wants one. Sley itself uses none. */
static int free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return USUAL_MASTER_PORT;
    bool found = bind(fd, (struct sockaddr *)&address, size) == 0 &&
                 getsockname(fd, (struct sockaddr *)&address, &size) == 0;
    close(fd);
    return found ? ntohs(address.sin_port) : USUAL_MASTER_PORT;
}

static sley_status set_variables(const char *const (*variables)[2], size_t count, bool replace)
{
    for (size_t i = 0; i < count; i++) {
        if (setenv(variables[i][0], variables[i][1], replace) != 0)
            return sley_fail(SLEY_ENOMEM, "cannot set %s: %s", variables[i][0], strerror(errno));
    }
    return SLEY_OK;
}

static sley_status describe_job(int ranks)
{
    unsigned long long random[2];
    if (getentropy(random, sizeof random) != 0)
        return sley_fail(SLEY_ESYSTEM, "cannot make a job id: %s", strerror(errno));
    char id[40];
    char size[16];
    char port[16];
    snprintf(id, sizeof id, "%016llx%016llx", random[0], random[1]);
    snprintf(size, sizeof size, "%d", ranks);
    snprintf(port, sizeof port, "%d", free_port());
    const char *const variables[][2] = {
        {"SLEY_JOB_ID", id},
        {"WORLD_SIZE", size},
        {"LOCAL_WORLD_SIZE", size},
        {"ROLE_WORLD_SIZE", size},
        {"ROLE_NAME", "default"},
        {"GROUP_RANK", "0"},
        {"GROUP_WORLD_SIZE", "1"},
        {"MASTER_ADDR", "127.0.0.1"},
        {"MASTER_PORT", port},
        {"TORCHELASTIC_RUN_ID", id},
        {"TORCHELASTIC_RESTART_COUNT", "0"},
        {"TORCHELASTIC_MAX_RESTARTS", "0"},
        {"TORCHELASTIC_USE_AGENT_STORE", "False"},
    };
    /* As under torchrun, a lone rank keeps OpenMP's own default. */
    const char *const defaults[][2] = {{"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"},
                                       {"OMP_NUM_THREADS", "1"}};
    sley_status st = set_variables(variables, COUNT(variables), true);
    return st == SLEY_OK ? set_variables(defaults, COUNT(defaults) - (ranks == 1), false) : st;
}

static int execute(int rank, void *context)
{
    char **program = context;
    char number[16];
    snprintf(number, sizeof number, "%d", rank);
    const char *const variables[][2] = {
        {"RANK", number}, {"LOCAL_RANK", number}, {"ROLE_RANK", number}};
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
    const struct flag flags[] = {
        cli_ranks_flag(&launch.ranks, "Number of ranks"),
        {"--keep-going", NULL, "Let the other ranks live when one fails", .on = &launch.keep_going},
        {"--grace", "SECONDS", "Time that ranks get to end before they are killed (default 5)",
         .number = &launch.grace_seconds, .high = 86400},
        cli_no_bind_flag(&launch.no_bind),
        {0},
    };
    const struct syntax syntax = {
        "-n N [FLAGS] [--] PROGRAM [ARGUMENT...]",
        "Start PROGRAM N times, each on its share of the cores and with torchrun's environment.\n"
        "When a rank fails, say which and why, end the others, and exit with its status.",
        flags, .takes_operands = true};
    char **program = cli_parse(&syntax, words);
    if (!*program)
        cli_misuse("there is no PROGRAM to run");
    sley_status st = describe_job((int)launch.ranks);
    return st == SLEY_OK ? launch_processes(&launch, execute, program) : cli_exit_status(st);
}

const struct command run_command = {"run", "Start a program as the ranks of a job", run_main};

/* The sley command. A subcommand is a file in commands/ and a row here. */
#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const struct command run_command, gmm_command, bench_command, info_command, demo_command;
extern const struct command tune_command, top_command, explain_command;

static const struct command *const commands[] = {
    &run_command,  &gmm_command, &bench_command,   &tune_command, &info_command,
    &demo_command, &top_command, &explain_command, NULL,
};

int main(int argc, char **argv)
{
    int status = EXIT_SUCCESS;
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        printf("sley %s\n", sley_version());
    else
        status = cli_dispatch(commands, argv + (argc > 0));
    if (status == EXIT_SUCCESS)
        status = cli_exit_status(cli_flush());
    return status;
}

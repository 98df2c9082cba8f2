/* The command line: tables of commands and flags, help, and messages. */
#ifndef SLEY_TOOL_CLI_H
#define SLEY_TOOL_CLI_H

#include <sley/sley.h>

#include <stdio.h>

#define EXIT_USAGE 2

/* `main` gets the words after the command's name, ended by null, and returns the exit status. */
struct command {
    const char *name;
    const char *summary;
    int (*main)(char **words);
};

/* Run the command that words[0] names. `commands` ends with null. */
int cli_dispatch(const struct command *const *commands, char **words);

/* Exactly one of the pointers is set. What it points to is left alone if the flag is absent. */
struct flag {
    const char *names; /* "-n, --ranks" */
    const char *value; /* what help calls the value; for a choice, the choices as "kn|nk" */
    const char *help;
    bool *on;
    const char **text;
    int *choice;    /* receives the position among the choices, from 1 */
    int64_t *bytes; /* a size such as 512, 4K, 16MiB or 1G, in powers of 1024 */
    int64_t *number;
    int64_t low, high;
    bool required;
};

struct syntax {
    const char *usage; /* what follows the command's name */
    const char *about;
    const struct flag *flags; /* at most 64, ended by a zeroed one */
    bool takes_operands;
};

/* Read the flags and return the words after them. Exits after --help or a mistake. */
char **cli_parse(const struct syntax *syntax, char **words);

/* Flags that several commands share. -n is required unless `*ranks` holds a default. */
struct flag cli_ranks_flag(int64_t *ranks, const char *help);
struct flag cli_time_flag(int64_t *milliseconds, const char *help);
struct flag cli_no_bind_flag(bool *no_bind);
struct flag cli_dtype_flag(int *choice, const char *help);

/* Whether the command line had -n. */
bool cli_ranks_were_given(void);

/* The type that --dtype chose, or `otherwise` if the flag was absent. */
sley_dtype cli_dtype(int choice, sley_dtype otherwise);

/* Read the value of --rows into `rows`, and return the number of groups. Exits after a mistake. */
int cli_rows(const char *text, int64_t rows[SLEY_MAX_GROUPS]);

/* Print a line, with any control characters replaced. */
void cli_print(FILE *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The same on standard error, after the command's name. */
void cli_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Say what is wrong with the command line, and exit with EXIT_USAGE. */
_Noreturn void cli_misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The exit status for `status`, after saying the last error if it is a failure. */
int cli_exit_status(sley_status status);

/* Flush standard output, and fail if any of it was lost. */
sley_status cli_flush(void);

#endif

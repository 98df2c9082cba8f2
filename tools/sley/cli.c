#include "cli.h"

#include "util.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ROWS INT32_MAX
#define MAX_BYTES (INT64_C(1) << 40)
#define HELP_COLUMN 28
#define RANKS_FLAG "-n, --ranks"

static bool ranks_were_given;
static char command_name[64] = "sley"; /* grows as commands are dispatched: "sley bench gmm" */

static void print_line(FILE *out, const char *prefix, const char *format, va_list args)
{
    char line[4096];
    vsnprintf(line, sizeof line, format, args);
    /* Names come from files, which must not be able to drive the terminal. */
    for (char *p = line; *p; p++)
        *p = iscntrl((unsigned char)*p) ? '?' : *p;
    fprintf(out, "%s%s%s\n", prefix, *prefix ? ": " : "", line);
}

void cli_print(FILE *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(out, "", format, args);
    va_end(args);
}

void cli_say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(stderr, command_name, format, args);
    va_end(args);
}

void cli_misuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(stderr, command_name, format, args);
    va_end(args);
    fprintf(stderr, "Try `%s --help`.\n", command_name);
    exit(EXIT_USAGE);
}

int cli_exit_status(sley_status status)
{
    if (status == SLEY_OK)
        return EXIT_SUCCESS;
    cli_say("%s", sley_last_error());
    return EXIT_FAILURE;
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0;
}

static void list_commands(FILE *out, const struct command *const *commands)
{
    fprintf(out, "Usage: %s COMMAND [FLAGS]\n\n", command_name);
    for (; *commands; commands++)
        fprintf(out, "  %-16s %s\n", (*commands)->name, (*commands)->summary);
    fprintf(out, "\n`%s COMMAND --help` describes one.\n", command_name);
}

int cli_dispatch(const struct command *const *commands, char **words)
{
    if (!words[0]) {
        list_commands(stderr, commands);
        return EXIT_USAGE;
    }
    if (asks_for_help(words[0]) || strcmp(words[0], "help") == 0) {
        if (words[1])
            return cli_dispatch(commands, (char *[]){words[1], "--help", NULL});
        list_commands(stdout, commands);
        return EXIT_SUCCESS;
    }
    char names[256] = "";
    for (; *commands; commands++) {
        if (strcmp((*commands)->name, words[0]) == 0) {
            append(command_name, sizeof command_name, " %s", words[0]);
            return (*commands)->main(words + 1);
        }
        append(names, sizeof names, "%s%s", *names ? ", " : "", (*commands)->name);
    }
    cli_misuse("\"%s\" is not one of its commands: %s", words[0], names);
}

static _Noreturn void show_help(const struct syntax *syntax)
{
    printf("Usage: %s %s\n\n%s\n\n", command_name, syntax->usage, syntax->about);
    for (const struct flag *flag = syntax->flags; flag->names; flag++) {
        int width = printf("  %s %s", flag->names, flag->value ? flag->value : "");
        if (width >= HELP_COLUMN) {
            printf("\n");
            width = 0;
        }
        printf("%*s%s\n", HELP_COLUMN - width, "", flag->help);
    }
    exit(EXIT_SUCCESS);
}

/* The position, from 1, of the first `length` bytes of `word` in `list`; 0 if absent. */
static int position_in(const char *list, const char *word, size_t length)
{
    for (int position = 1; *list; position++) {
        size_t item = strcspn(list, "|, ");
        if (item == length && strncmp(list, word, length) == 0)
            return position;
        list += item + strspn(list + item, "|, ");
    }
    return 0;
}

static bool read_number(const char **text, int64_t low, int64_t high, int64_t *number)
{
    char *end = NULL;
    errno = 0;
    *number = strtoll(*text, &end, 10);
    bool valid = errno == 0 && end != *text && *number >= low && *number <= high;
    *text = end + strspn(end, " \t\r\n");
    return valid;
}

static int64_t read_bytes(const char *flag, const char *text)
{
    static const char units[] = "KMGT";
    const char *rest = text;
    int64_t bytes = 0;
    bool valid = read_number(&rest, 0, MAX_BYTES, &bytes);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        bytes = times(bytes, INT64_C(1) << 10 * (unit - units + 1));
        rest += 1 + (tolower((unsigned char)rest[1]) == 'i');
    }
    rest += toupper((unsigned char)*rest) == 'B';
    if (!valid || *rest || bytes > MAX_BYTES)
        cli_misuse("%s takes a size of at most 1T, such as 512, 4K or 16M, not \"%s\"", flag, text);
    return bytes;
}

static void store(const struct flag *flag, const char *name, const char *value)
{
    const char *rest = value;
    if (flag->text) {
        *flag->text = value;
    } else if (flag->bytes) {
        *flag->bytes = read_bytes(name, value);
    } else if (flag->choice) {
        *flag->choice = position_in(flag->value, value, strlen(value));
        if (!*flag->choice)
            cli_misuse("%s takes one of %s, not \"%s\"", name, flag->value, value);
    } else if (!read_number(&rest, flag->low, flag->high, flag->number) || *rest) {
        cli_misuse("%s takes a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"", name,
                   flag->low, flag->high, value);
    }
}

/* Read one flag as "-n 2", "-n2", "--ranks 2" or "--ranks=2", and return the words after it.
 * Unlike getopt_long(), this takes no abbreviations, which a new flag could make ambiguous. */
static char **take_flag(const struct flag *flags, char **words, uint64_t *seen)
{
    const char *word = *words++;
    size_t length = word[1] == '-' ? strcspn(word, "=") : 2;
    const struct flag *flag = flags;
    while (flag->names && !position_in(flag->names, word, length))
        flag++;
    if (!flag->names)
        cli_misuse("there is no flag %s", word);

    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)length, word);
    uint64_t bit = UINT64_C(1) << (flag - flags);
    if (*seen & bit)
        cli_misuse("%s is given twice", name);
    *seen |= bit;
    ranks_were_given = ranks_were_given || strcmp(flag->names, RANKS_FLAG) == 0;

    const char *joined = word[length] ? word + length + (word[length] == '=') : NULL;
    if (flag->on) {
        if (joined)
            cli_misuse("%s takes no value", name);
        *flag->on = true;
        return words;
    }
    const char *value = joined ? joined : *words++;
    if (!value || !*value || (!joined && strncmp(value, "--", 2) == 0))
        cli_misuse("%s needs a value: %s", name, flag->value);
    store(flag, name, value);
    return words;
}

char **cli_parse(const struct syntax *syntax, char **words)
{
    uint64_t seen = 0;
    while (*words && (*words)[0] == '-' && (*words)[1]) {
        if (strcmp(*words, "--") == 0) {
            words++;
            break;
        }
        if (asks_for_help(*words))
            show_help(syntax);
        words = take_flag(syntax->flags, words, &seen);
    }
    if (*words && !syntax->takes_operands)
        cli_misuse("\"%s\" belongs to no flag", *words);
    for (const struct flag *flag = syntax->flags; flag->names; flag++, seen >>= 1) {
        if (flag->required && !(seen & 1))
            cli_misuse("%.*s %s is required", (int)strcspn(flag->names, ","), flag->names,
                       flag->value);
    }
    return words;
}

struct flag cli_ranks_flag(int64_t *ranks, const char *help)
{
    return (struct flag){RANKS_FLAG,
                         "N",
                         help,
                         .number = ranks,
                         .low = 1,
                         .high = SLEY_MAX_RANKS,
                         .required = *ranks == 0};
}

bool cli_ranks_were_given(void)
{
    return ranks_were_given;
}

struct flag cli_time_flag(int64_t *milliseconds, const char *help)
{
    return (struct flag){"--time", "MS", help, .number = milliseconds, .high = 3600000};
}

struct flag cli_no_bind_flag(bool *no_bind)
{
    return (struct flag){"--no-bind", NULL, "Do not bind the ranks to cores", .on = no_bind};
}

struct flag cli_dtype_flag(int *choice, const char *help)
{
    return (struct flag){"--dtype", "bf16|fp16|fp32", help, .choice = choice};
}

sley_dtype cli_dtype(int choice, sley_dtype otherwise)
{
    return (const sley_dtype[]){otherwise, SLEY_BF16, SLEY_F16, SLEY_F32}[choice];
}

int cli_rows(const char *text, int64_t rows[SLEY_MAX_GROUPS])
{
    /* A list pasted from Python brings its brackets, and a tuple perhaps a last comma. */
    const char *p = text + strspn(text, " [(");
    int groups = 0;
    do {
        const char *item = p;
        if (groups == SLEY_MAX_GROUPS)
            cli_misuse("--rows has more than %d groups", SLEY_MAX_GROUPS);
        if (!read_number(&p, 0, MAX_ROWS, &rows[groups++]) || !strchr(",])", *p))
            cli_misuse("--rows takes counts from 0 to %d, such as 3,0,5; count %d is \"%.*s\"",
                       MAX_ROWS, groups, (int)strcspn(item, ","), item);
        p += *p == ',';
    } while (p[strspn(p, " \r\n])")]);
    return groups;
}

sley_status cli_flush(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return SLEY_OK;
    return sley_fail(SLEY_ESYSTEM, "cannot write to standard output: %s", strerror(errno));
}

/* sley tune: measure this machine, and write the planner's profile. */
#include "cli.h"
#include "files/output.h"
#include "launch/launch.h"
#include "tune/contest.h"
#include "tune/figures.h"
#include "util.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Messages up to this size are left to the model, which sends them in their flag's line. */
#define LINE_BYTES 56
#define MAX_FIGURE 1e9

struct results {
    struct figures figures;
    struct contest contest;
};

/* Find where the profile goes, and clear what would steer the trials. This comes before the
 * library has read its settings, since the profile that they name may not exist yet. */
static const char *clear_settings(struct pool *pool, const char *path)
{
    static const char *const names[] = {
        "SLEY_ALLREDUCE",          "SLEY_ALLREDUCE_PROTOCOL", "SLEY_ALLREDUCE_CHUNK_BYTES",
        "SLEY_ALLREDUCE_CHANNELS", "SLEY_ALLREDUCE_WINDOWS",  "SLEY_TUNER"};
    for (size_t i = 0; i < COUNT(names); i++)
        unsetenv(names[i]);
    const char *named = getenv("SLEY_PROFILE");
    if (!path && named && strcmp(named, "off") == 0)
        cli_misuse("SLEY_PROFILE is off, so give the file with -o");
    if (!path && named && *named)
        path = pool_printf(pool, "%s", named);
    if (path)
        setenv("SLEY_PROFILE", "off", true);
    else if (!(path = sley_profile_path()))
        cli_misuse("HOME is not set, so give the file with -o");
    return path;
}

/* A folder that cannot be made shows when the file is tried. */
static void make_folders(struct pool *pool, const char *path)
{
    char *folder = pool_printf(pool, "%s", path);
    for (char *slash = folder; slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(folder, 0777);
        *slash = '/';
    }
}

static void print_figure(FILE *out, const char *name, double value)
{
    if (value > 0)
        fprintf(out, "%s %.0f\n", name, fmin(fmax(value, 1), MAX_FIGURE));
}

static void print_figures(FILE *out, const struct figures *figures)
{
    print_figure(out, "latency-ns", figures->latency_ns);
    print_figure(out, "switch-ns", figures->switch_ns);
    print_figure(out, "copy-mb-s", figures->copy_mb_s);
    print_figure(out, "peer-mb-s", figures->peer_mb_s);
    print_figure(out, "memory-mb-s", figures->memory_mb_s);
}

/* Rules for other numbers of ranks survive, if the old profile is sound. */
static void keep_old_rules(FILE *out, const char *path, int ranks)
{
    FILE *old = sley_profile_check(path) == SLEY_OK ? fopen(path, "re") : NULL;
    if (!old)
        return;
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, old) > 0;) {
        int start = 0;
        sscanf(line, " allreduce ranks=%n", &start);
        if (start > 0 && strtol(line + start, NULL, 10) != ranks)
            fprintf(out, "%.*s\n", (int)strcspn(line, "\r\n"), line);
    }
    free(line);
    fclose(old);
}

static void print_rule(FILE *out, int ranks, int threads, int64_t bytes, const sley_choice *choice)
{
    fprintf(out,
            "allreduce ranks=%d threads=%d cpus=%d bytes=%" PRId64 " algorithm=%s protocol=%s "
            "chunk=%" PRId64 " channels=%" PRId64 "\n",
            ranks, threads, sley_usable_cpus(), bytes, sley_algorithm_name(choice->algorithm),
            sley_protocol_name(choice->protocol), choice->chunk_bytes, choice->channels);
}

/* A winner serves up to half-way to the next size. Past the last, the model takes over. */
static void print_rules(FILE *out, const struct contest *contest, int ranks)
{
    print_rule(out, ranks, contest->threads, LINE_BYTES, &(sley_choice){0});
    for (int i = 0; i < contest->sizes; i++) {
        const struct winner *winner = &contest->winners[i];
        if (i + 1 == contest->sizes ||
            memcmp(&winner->choice, &winner[1].choice, sizeof winner->choice) != 0)
            print_rule(out, ranks, contest->threads, winner->bytes * CONTEST_FACTOR / 2,
                       &winner->choice);
    }
}

static sley_status write_profile(const char *path, const struct results *results, int ranks)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return sley_fail(SLEY_ENOMEM, "out of memory");
    fprintf(out, "sley-profile %d\nmachine %s\n", SLEY_PROFILE_VERSION, sley_profile_machine());
    print_figures(out, &results->figures);
    keep_old_rules(out, path, ranks);
    print_rules(out, &results->contest, ranks);
    fprintf(out, "end\n");
    sley_status st =
        fclose(out) == 0 ? output_write_text(path, text) : sley_fail(SLEY_ENOMEM, "out of memory");
    free(text);
    return st;
}

static int tune(const struct launch *launch, struct results *results, const char *path)
{
    int status = cli_exit_status(output_check(path, 0, &(struct inputs){0}));
    if (status == EXIT_SUCCESS)
        status = figures_measure(&results->figures);
    if (status != EXIT_SUCCESS)
        return status;
    print_figures(stdout, &results->figures);
    printf("\n");
    fflush(stdout);
    status = launch_communicator(launch, contest_run, &results->contest);
    if (status == EXIT_SUCCESS)
        status = cli_exit_status(write_profile(path, results, (int)launch->ranks));
    if (status == EXIT_SUCCESS)
        cli_print(stdout, "Wrote %s", path);
    return status;
}

static int tune_main(char **words)
{
    struct launch launch = {.ranks = 2, .grace_seconds = LAUNCH_GRACE_SECONDS};
    const char *given = NULL;
    int64_t most_bytes = 64 << 20;
    int64_t milliseconds = 100;
    const struct flag flags[] = {
        cli_ranks_flag(&launch.ranks, "Number of ranks to tune for (default 2)"),
        {"-o, --output", "FILE", "Where to write (default: where the library looks)",
         .text = &given},
        {"-e, --max-bytes", "SIZE", "The largest message to try (default 64M)",
         .bytes = &most_bytes},
        cli_time_flag(&milliseconds, "Milliseconds to spend on each comparison (default 100)"),
        cli_no_bind_flag(&launch.no_bind),
        {0},
    };
    const struct syntax syntax = {
        "[-n N] [-o FILE] [FLAGS]",
        "Measure this machine, try the allreduce's algorithms on N ranks, and write the profile\n"
        "that the planner reads. Its rules for other numbers of ranks are kept.",
        .flags = flags};
    cli_parse(&syntax, words);
    if (launch.ranks < 2)
        cli_misuse("a lone rank has nothing to tune; give -n 2 or more");
    if (most_bytes < CONTEST_LEAST_BYTES)
        cli_misuse("--max-bytes must be at least %d", CONTEST_LEAST_BYTES);

    struct pool pool = {0};
    const char *path = clear_settings(&pool, given);
    if (!given)
        make_folders(&pool, path);
    struct results *results = pool_alloc_shared(&pool, 1, sizeof *results);
    if (results)
        results->contest =
            (struct contest){.most_bytes = most_bytes, .seconds = (double)milliseconds / 1e3};
    int status = results ? tune(&launch, results, path) : cli_exit_status(SLEY_ENOMEM);
    pool_release(&pool);
    return status;
}

const struct command tune_command = {"tune", "Measure this machine for the allreduce's planner",
                                     tune_main};

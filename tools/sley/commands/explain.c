/* sley explain: the verdict on a job that has failed, from the flight records that it left. */
#include "cli.h"
#include "flight/show.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A record of 1,024 ranks takes about 3 MiB. */
#define MAX_FILE_BYTES (64 << 20)

#define PREFIX "sley-flight-"
#define HASH_DIGITS 16

/* The file may be a pipe. */
static sley_status add_file(struct records *records, const char *path)
{
    FILE *in = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (!in)
        return sley_fail(SLEY_EINVAL, "cannot open %s: %s", path, strerror(errno));
    char *text = malloc(MAX_FILE_BYTES + 1);
    size_t bytes = text ? fread(text, 1, MAX_FILE_BYTES + 1, in) : 0;
    sley_status st = SLEY_OK;
    if (!text || ferror(in))
        st = sley_fail(SLEY_ESYSTEM, "cannot read %s: %s", path, strerror(errno));
    else if (bytes > MAX_FILE_BYTES)
        st = sley_fail(SLEY_EINVAL, "%s is larger than any flight record (the limit is 64 MiB)",
                       path);
    else
        st = records_add(records, text, bytes, path);
    free(text);
    if (in != stdin)
        fclose(in);
    return st;
}

/* A host that died may have left a damaged record, and the others still tell the story. */
static bool try_file(struct records *records, const char *path)
{
    bool good = add_file(records, path) == SLEY_OK;
    if (!good)
        cli_say("%s", sley_last_error());
    return good;
}

static char *pattern_in(struct pool *pool, const char *folder)
{
    char *escaped = pool_alloc(pool, 2 * (int64_t)strlen(folder) + 1, 1);
    for (char *at = escaped; at && *folder; *at++ = *folder++) {
        if (strchr("*?[\\", *folder))
            *at++ = '\\';
    }
    return escaped ? pool_printf(pool, "%s/" PREFIX "*.json", escaped) : NULL;
}

static const char *newest_of(const glob_t *found)
{
    const char *newest = found->gl_pathv[0];
    double newest_time = 0;
    for (size_t i = 0; i < found->gl_pathc; i++) {
        struct stat file;
        if (stat(found->gl_pathv[i], &file) != 0)
            continue;
        double time = (double)file.st_mtim.tv_sec + (double)file.st_mtim.tv_nsec / 1e9;
        newest = time > newest_time ? found->gl_pathv[i] : newest;
        newest_time = time > newest_time ? time : newest_time;
    }
    return newest;
}

/* With `latest`, only the records of the communicator that failed last. */
static bool try_folder(struct records *records, const char *folder, bool latest)
{
    const char *pattern = pattern_in(&records->pool, folder);
    glob_t found = {0};
    if (!pattern || glob(pattern, 0, NULL, &found) != 0) {
        cli_say(pattern ? "there is no flight record in %s" : "no memory to list %s", folder);
        return false;
    }
    const char *newest = newest_of(&found);
    size_t shared = strrchr(newest, '/') + 1 - newest + strlen(PREFIX) + HASH_DIGITS;
    bool good = true;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (!latest || strncmp(found.gl_pathv[i], newest, shared) == 0)
            good = try_file(records, found.gl_pathv[i]) && good;
    }
    globfree(&found);
    return good;
}

static int explain_main(char **words)
{
    bool all = false;
    bool history = false;
    const struct flag flags[] = {
        {"--all", .help = "Show every rank, however many", .on = &all},
        {"--history", .help = "Show each rank's latest operations", .on = &history},
        {0}};
    words = cli_parse(
        &(struct syntax){
            "[FILE|FOLDER...]",
            "Say which rank was at fault, from the flight records of one host or of many.\n"
            "With no files, explain the latest failure in SLEY_FLIGHT_DIR.",
            flags, true},
        words);
    if (!*words && !sley_flight_folder())
        cli_misuse("name the flight records: SLEY_FLIGHT_DIR gives no folder");
    struct records records = {0};
    bool good = *words || try_folder(&records, sley_flight_folder(), true);
    for (; *words; words++) {
        struct stat file;
        bool folder = stat(*words, &file) == 0 && S_ISDIR(file.st_mode);
        good = (folder ? try_folder(&records, *words, false) : try_file(&records, *words)) && good;
    }
    records_show(&records, all, history);
    records_release(&records);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command explain_command = {"explain", "Say why a job failed, from its flight records",
                                        explain_main};

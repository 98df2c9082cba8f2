#include "comm/profile.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/settings.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#define MAX_FILE_BYTES (1 << 20)
#define MAX_FIGURE 1000000000
#define BLANKS " \t"
#define BOM "\xef\xbb\xbf"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char machine[192];
static char usual_path[PATH_MAX];

/* Leave one space between words, and none around them. */
static void squeeze(char *text)
{
    char *end = text;
    for (const char *p = text + strspn(text, BLANKS); *p;) {
        size_t length = strcspn(p, BLANKS);
        memmove(end, p, length);
        end += length;
        p += length + strspn(p + length, BLANKS);
        if (*p)
            *end++ = ' ';
    }
    *end = '\0';
}

static void name_machine(void)
{
    struct utsname system = {0};
    uname(&system);
    sley_append(machine, sizeof machine, "%s ", system.machine);
#if defined(__x86_64__)
    unsigned brand[3][4] = {{0}};
    unsigned version[4] = {0};
    for (unsigned i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + i, &brand[i][0], &brand[i][1], &brand[i][2], &brand[i][3]);
    __get_cpuid(1, &version[0], &version[1], &version[2], &version[3]);
    sley_append(machine, sizeof machine, "%.48s (%x) ", (const char *)brand, version[0]);
#endif
    sley_append(machine, sizeof machine, "with %ld CPUs", sysconf(_SC_NPROCESSORS_CONF));
    squeeze(machine);
}

/* The file is named after the machine, since a cluster's hosts often share a home. */
static void find_machine_and_path(void)
{
    name_machine();
    uint64_t hash = 0;
    for (const char *p = machine; *p; p++)
        hash = sley_mix(hash, (unsigned char)*p);
    const char *cache = secure_getenv("XDG_CACHE_HOME");
    const char *home = secure_getenv("HOME");
    if (cache && *cache == '/')
        sley_append(usual_path, sizeof usual_path, "%s", cache);
    else if (home && *home)
        sley_append(usual_path, sizeof usual_path, "%s/.cache", home);
    if (*usual_path)
        sley_append(usual_path, sizeof usual_path, "/sley/profile-%08" PRIx32, (uint32_t)hash);
}

const char *sley_profile_machine(void)
{
    pthread_once(&once, find_machine_and_path);
    return machine;
}

const char *sley_profile_path(void)
{
    const char *named = sley_setting_text(SLEY_SETTING_PROFILE);
    if (*named)
        return strcmp(named, "off") == 0 ? NULL : named;
    pthread_once(&once, find_machine_and_path);
    return *usual_path ? usual_path : NULL;
}

/* The parts of a profile, in their order. */
enum part {
    HEADER,
    MACHINE,
    BODY,
    ENDED
};

struct reader {
    struct sley_profile profile;
    int ranks;
    enum part part;
    char *rest; /* of the line; null at its end */
    struct sley_rule last_rule;
    int64_t last_ranks;
    uint8_t rule_counts[SLEY_MAX_RANKS + 1];
};

static const char *next_word(struct reader *reader)
{
    return reader->rest ? strsep(&reader->rest, " ") : "";
}

static sley_status parse_number(const char *name, const char *text, int64_t low, int64_t high,
                                int64_t *number)
{
    if (sley_parse_integer(text, low, high, number))
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL,
                     "%s is \"%.40s\", not a whole number from %" PRId64 " to %" PRId64, name, text,
                     low, high);
}

/* A rule's fields, in their order. One with `name_of` takes a name instead of a number. */
struct field {
    const char *name;
    int64_t low, high;
    const char *(*name_of)(int64_t number);
};

static const char *algorithm_name(int64_t number)
{
    return sley_algorithm_name((sley_algorithm)number);
}

static const char *protocol_name(int64_t number)
{
    return sley_protocol_name((sley_protocol)number);
}

static sley_status read_field(struct reader *reader, const struct field *field, int64_t *number)
{
    const char *word = next_word(reader);
    size_t length = strlen(field->name);
    if (strncmp(word, field->name, length) != 0 || word[length] != '=')
        return sley_fail(SLEY_EINVAL, "expected %s=, and found \"%.40s\"", field->name, word);
    const char *value = word + length + 1;
    if (!field->name_of)
        return parse_number(field->name, value, field->low, field->high, number);
    for (*number = 0; field->name_of(*number); ++*number) {
        if (strcmp(field->name_of(*number), value) == 0)
            return SLEY_OK;
    }
    return sley_fail(SLEY_EINVAL, "there is no %s called \"%.40s\"", field->name, value);
}

static sley_status read_rule(struct reader *reader)
{
    int64_t ranks, threads, cpus, bytes, algorithm, protocol, chunk, channels;
    const struct {
        struct field field;
        int64_t *number;
    } fields[] = {
        {{"ranks", 2, SLEY_MAX_RANKS, NULL}, &ranks},
        {{"threads", 1, SLEY_MAX_THREADS, NULL}, &threads},
        {{"cpus", 1, INT32_MAX, NULL}, &cpus},
        {{"bytes", 1, INT64_MAX, NULL}, &bytes},
        {{"algorithm", .name_of = algorithm_name}, &algorithm},
        {{"protocol", .name_of = protocol_name}, &protocol},
        {{"chunk", 0, SLEY_MAX_CHUNK_BYTES, NULL}, &chunk},
        {{"channels", 0, SLEY_MAX_THREADS, NULL}, &channels},
    };
    for (size_t i = 0; i < SLEY_COUNT(fields); i++) {
        if (read_field(reader, &fields[i].field, fields[i].number) != SLEY_OK)
            return SLEY_EINVAL;
    }
    const struct sley_rule *last = &reader->last_rule;
    if (ranks == reader->last_ranks && threads == last->threads && cpus == last->cpus &&
        bytes <= last->bytes)
        return sley_fail(SLEY_EINVAL, "bytes must be more than in the rule before");
    if (reader->rule_counts[ranks]++ == SLEY_PROFILE_RULES)
        return sley_fail(SLEY_EINVAL, "there are more than %d rules for %" PRId64 " ranks",
                         SLEY_PROFILE_RULES, ranks);
    reader->last_ranks = ranks;
    reader->last_rule =
        (struct sley_rule){threads, cpus, bytes, algorithm, protocol, channels, chunk};
    if (ranks == reader->ranks)
        reader->profile.rules[reader->profile.rule_count++] = reader->last_rule;
    return SLEY_OK;
}

static sley_status read_entry(struct reader *reader, const char *key)
{
    static const char *const figures[SLEY_FIGURES] = {
        "latency-ns",  "switch-ns",      "copy-mb-s",      "peer-mb-s",
        "memory-mb-s", "net-latency-ns", "net-message-ns", "net-mb-s"};
    if (strcmp(key, "allreduce") == 0)
        return read_rule(reader);
    if (strcmp(key, "end") == 0) {
        reader->part = ENDED;
        return SLEY_OK;
    }
    for (int i = 0; i < SLEY_FIGURES; i++) {
        int64_t *figure = &reader->profile.figures[i];
        if (strcmp(key, figures[i]) == 0)
            return *figure ? sley_fail(SLEY_EINVAL, "%s is given twice", key)
                           : parse_number(key, next_word(reader), 1, MAX_FIGURE, figure);
    }
    return sley_fail(SLEY_EINVAL, "\"%.40s\" is not an entry of a profile", key);
}

static sley_status read_header(struct reader *reader, const char *key)
{
    int64_t version = 0;
    if (strcmp(key, "sley-profile") != 0)
        return sley_fail(SLEY_EINVAL, "a profile begins with \"sley-profile\"");
    if (parse_number("the version", next_word(reader), 1, INT32_MAX, &version) != SLEY_OK)
        return SLEY_EINVAL;
    if (version > SLEY_PROFILE_VERSION)
        return sley_fail(SLEY_EINVAL,
                         "it has format %" PRId64 ", from a newer Sley; this one reads format %d",
                         version, SLEY_PROFILE_VERSION);
    reader->part = MACHINE;
    return SLEY_OK;
}

static sley_status read_machine(struct reader *reader, const char *key)
{
    if (strcmp(key, "machine") != 0 || !reader->rest)
        return sley_fail(SLEY_EINVAL, "expected \"machine\" and its name");
    if (strcmp(reader->rest, sley_profile_machine()) != 0)
        return sley_fail(SLEY_EINVAL, "it is for another machine, \"%.200s\"; this one is \"%s\"",
                         reader->rest, sley_profile_machine());
    reader->rest = NULL;
    reader->part = BODY;
    return SLEY_OK;
}

static sley_status read_line(struct reader *reader, char *line)
{
    squeeze(line);
    if (!*line || *line == '#')
        return SLEY_OK;
    if (reader->part == ENDED)
        return sley_fail(SLEY_EINVAL, "there is more after \"end\"");
    reader->rest = line;
    const char *key = next_word(reader);
    sley_status st = reader->part == HEADER    ? read_header(reader, key)
                     : reader->part == MACHINE ? read_machine(reader, key)
                                               : read_entry(reader, key);
    if (st == SLEY_OK && reader->rest)
        return sley_fail(SLEY_EINVAL, "\"%.40s\" is left over", reader->rest);
    return st;
}

static sley_status parse(struct reader *reader, char *text, size_t bytes)
{
    if (memchr(text, '\0', bytes))
        return sley_fail(SLEY_EINVAL, "it has NUL bytes, so it is damaged or not UTF-8 text");
    if (strncmp(text, BOM, strlen(BOM)) == 0)
        text += strlen(BOM);
    for (int number = 1; *text; number++) {
        char *line = text;
        char *end = line + strcspn(line, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        if (read_line(reader, line) != SLEY_OK)
            return sley_fail(SLEY_EINVAL, "line %d: %s", number, sley_last_error());
    }
    if (reader->part == ENDED)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL, "%s",
                     reader->part == HEADER ? "it is empty"
                                            : "it is cut short: \"end\" is missing");
}

static sley_status parse_file(struct reader *reader, int fd)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        return sley_fail(SLEY_EINVAL, "it is not a regular file");
    if (file.st_size > MAX_FILE_BYTES)
        return sley_fail(SLEY_EINVAL, "it is longer than the limit of %d bytes", MAX_FILE_BYTES);
    char *text = sley_alloc(file.st_size + 1, "a profile");
    if (!text)
        return SLEY_ENOMEM;
    ssize_t bytes = TEMP_FAILURE_RETRY(read(fd, text, file.st_size));
    sley_status st =
        bytes < 0 ? sley_fail_errno(errno, "cannot read it") : parse(reader, text, bytes);
    free(text);
    return st;
}

sley_status sley_profile_read(struct sley_profile *profile, const char *path, int ranks)
{
    /* Opening a FIFO would otherwise wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return sley_fail(SLEY_EINVAL, "cannot open the profile %s: %s", path, strerror(errno));
    struct reader reader = {.profile.present = true, .ranks = ranks};
    sley_status st = parse_file(&reader, fd);
    close(fd);
    if (st != SLEY_OK)
        return sley_fail(st, "cannot use the profile %s: %s (`sley tune` writes a new one)", path,
                         sley_last_error());
    *profile = reader.profile;
    return SLEY_OK;
}

sley_status sley_profile_check(const char *path)
{
    struct sley_profile profile;
    return path ? sley_profile_read(&profile, path, 0) : sley_fail_null("path");
}

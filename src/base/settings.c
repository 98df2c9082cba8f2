#include "base/settings.h"

#include "base/error.h"
#include "base/log.h"

#include <sley/comm.h>

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum kind {
    TEXT,
    CHOICE,
    INTEGER,
    SECONDS
};

struct rule {
    const char *name;
    const char *default_value;
    const char *help;
    enum kind kind;
    const char *choices; /* separated by '|' */
    int64_t low, high;
};

static const struct rule rules[SLEY_SETTING_COUNT] = {
    [SLEY_SETTING_KERNEL] =
        {"SLEY_KERNEL", "auto",
         "Kernel family: auto, portable, avx2, avx512, avx512bf16, neon or neonbf16", CHOICE,
         .choices = "auto|portable|avx2|avx512|avx512bf16|neon|neonbf16"},
    [SLEY_SETTING_ONEDNN] = {"SLEY_ONEDNN", "auto",
                             "Multiply through oneDNN: auto (where it uses AMX), on or off", CHOICE,
                             .choices = "auto|on|off"},
    [SLEY_SETTING_ONEDNN_LIBRARY] = {"SLEY_ONEDNN_LIBRARY", "libdnnl.so.3",
                                     "oneDNN 3: a file for the dynamic linker to find, or a path",
                                     .kind = TEXT},
    [SLEY_SETTING_THREADS] = {"SLEY_THREADS", "0",
                              "Threads that compute for a rank; 0 takes its share of the CPUs",
                              INTEGER, .high = SLEY_MAX_THREADS},
    [SLEY_SETTING_TIMEOUT] = {"SLEY_TIMEOUT", "300",
                              "Seconds that start-up or a wait for a peer may last; 0 for no limit",
                              .kind = SECONDS},
    [SLEY_SETTING_TRANSPORT] = {"SLEY_TRANSPORT", "shm",
                                "shm, or test: no pointers to peers, and delayed delivery", CHOICE,
                                .choices = "shm|test"},
    [SLEY_SETTING_JOB_ID] = {"SLEY_JOB_ID", "",
                             "Tells this job's ranks from another's; unset, the launcher does",
                             .kind = TEXT},
    [SLEY_SETTING_ROOT] = {"SLEY_ROOT", "",
                           "HOST or HOST:PORT where rank 0 is; unset, the launcher tells",
                           .kind = TEXT},
    [SLEY_SETTING_INTERFACE] =
        {"SLEY_INTERFACE", "",
         "Interfaces to use, as eth0,ib or ^lo,docker; unset, the one that routes to the root",
         .kind = TEXT},
    [SLEY_SETTING_HEARTBEAT_TIMEOUT] =
        {"SLEY_HEARTBEAT_TIMEOUT", "20",
         "Seconds of silence after which a host is lost; 0 for no limit", .kind = SECONDS},
    [SLEY_SETTING_NET] = {"SLEY_NET", "ucx",
                          "The network plug-in: ucx, a path, or off to stay within a host",
                          .kind = TEXT},
    [SLEY_SETTING_HOSTS] =
        {"SLEY_HOSTS", "",
         "For tests: a list such as 0,0,1,1 of the hosts that ranks pretend to be on",
         .kind = TEXT},
    [SLEY_SETTING_BIND] = {"SLEY_BIND", "off",
                           "Bind each rank to its share of the CPUs at init: on or off", CHOICE,
                           .choices = "off|on"},
    [SLEY_SETTING_CHECK_POINTERS] = {"SLEY_CHECK_POINTERS", "off",
                                     "Refuse unmapped or read-only buffers: on or off", CHOICE,
                                     .choices = "off|on"},
    [SLEY_SETTING_STAGING_BYTES] = {"SLEY_STAGING_BYTES", "0",
                                    "Bytes in a slot of staging; 0 takes 384 KiB for each thread",
                                    INTEGER, .high = INT32_MAX},
    [SLEY_SETTING_QUEUE_BYTES] = {"SLEY_QUEUE_BYTES", "0",
                                  "Bytes in the queue of sends to one peer; 0 takes up to 256 KiB",
                                  INTEGER, .high = INT32_MAX},
    [SLEY_SETTING_LOG] = {"SLEY_LOG", "warn", "Messages on standard error: off, warn or info",
                          CHOICE, .choices = "off|warn|info"},
    [SLEY_SETTING_WARN_AFTER] =
        {"SLEY_WARN_AFTER", "30",
         "Seconds of waiting before a warning, or half the timeout if less; 0 for none",
         .kind = SECONDS},
    [SLEY_SETTING_FLIGHT_DIR] =
        {"SLEY_FLIGHT_DIR", "",
         "Where a failure leaves its flight record, or off; unset, ~/.local/state/sley",
         .kind = TEXT},
    [SLEY_SETTING_STRAGGLERS] =
        {"SLEY_STRAGGLERS", "off",
         "Print each rank's lag and wait time when a communicator ends: on or off", CHOICE,
         .choices = "off|on"},
    [SLEY_SETTING_TRACE] = {"SLEY_TRACE", "",
                            "A file for a timeline of all ranks, which Perfetto opens",
                            .kind = TEXT},
    [SLEY_SETTING_DETERMINISTIC] =
        {"SLEY_DETERMINISTIC", "on",
         "on, or off to let the planner pick algorithms that reorder sums", CHOICE,
         .choices = "off|on"},
    [SLEY_SETTING_ALLREDUCE] =
        {"SLEY_ALLREDUCE", "auto",
         "The allreduce's algorithm, such as one-shot, two-shot-put, ring or tree", CHOICE,
         .choices = "auto|flag-in-line|one-shot|two-shot-put|two-shot-get|two-shot-broadcast|ring|"
                    "tree|reduce-broadcast|atomic-add|host-doubling|host-two-shot|in-network"},
    [SLEY_SETTING_ALLREDUCE_PROTOCOL] = {"SLEY_ALLREDUCE_PROTOCOL", "auto",
                                         "Its protocol: auto, line, cached or streaming", CHOICE,
                                         .choices = "auto|line|cached|streaming"},
    [SLEY_SETTING_ALLREDUCE_CHUNK_BYTES] =
        {"SLEY_ALLREDUCE_CHUNK_BYTES", "0",
         "Bytes in one step of its pipeline; 0 for the planner's choice", INTEGER, .high = 1 << 30},
    [SLEY_SETTING_ALLREDUCE_CHANNELS] =
        {"SLEY_ALLREDUCE_CHANNELS", "0",
         "Threads of a rank that share it; 0 for the planner's choice", INTEGER,
         .high = SLEY_MAX_THREADS},
    [SLEY_SETTING_ALLREDUCE_WINDOWS] = {"SLEY_ALLREDUCE_WINDOWS", "auto",
                                        "Its use of buffers in windows: auto, staged or direct",
                                        CHOICE, .choices = "auto|staged|direct"},
    [SLEY_SETTING_PROFILE] =
        {"SLEY_PROFILE", "",
         "The planner's profile, or off; unset, the one that `sley tune` last wrote", .kind = TEXT},
    [SLEY_SETTING_TUNER] = {"SLEY_TUNER", "",
                            "A shared library that may override the planner's choices",
                            .kind = TEXT},
    [SLEY_SETTING_CUDA_MODULE] = {"SLEY_CUDA_MODULE", "libsley_cuda.so",
                                  "The GPU back end: a file in sley/ beside the library, or a path",
                                  .kind = TEXT},
    [SLEY_SETTING_CANN_DEVICES] = {"SLEY_CANN_DEVICES", "16",
                                   "Devices that the CANN front end offers", INTEGER, .low = 1,
                                   .high = SLEY_MAX_RANKS},
    [SLEY_SETTING_CANN_LIMITS] = {"SLEY_CANN_LIMITS", "on",
                                  "Enforce Ascend's limits on the CANN matmul: on or off", CHOICE,
                                  .choices = "off|on"},
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static sley_setting table[SLEY_SETTING_COUNT];
static char texts[SLEY_SETTING_COUNT][256];
static char complaint[512]; /* about the first bad value */

bool sley_parse_integer(const char *text, int64_t low, int64_t high, int64_t *value)
{
    char *end = NULL;
    errno = 0;
    long long parsed = strtoll(text, &end, 10);
    if (errno != 0 || end == text || end[strspn(end, " \t\r\n")] || parsed < low || parsed > high)
        return false;
    *value = parsed;
    return true;
}

/* Not strtod(), whose decimal point follows the program's locale. */
static bool parse_seconds(const char *text, int64_t *microseconds)
{
    int64_t total = 0;
    const char *p = text;
    for (; isdigit((unsigned char)*p) && p - text < 9; p++)
        total = total * 10 + (*p - '0') * INT64_C(1000000);
    if (*p == '.') {
        p++;
        for (int64_t unit = 100000; isdigit((unsigned char)*p) && unit > 0; p++, unit /= 10)
            total += (*p - '0') * unit;
    }
    *microseconds = total;
    return strpbrk(text, "0123456789") && (!*p || strcmp(p, "s") == 0);
}

static bool parse_choice(const char *choices, char *text, int64_t *index)
{
    for (char *p = text; *p; p++)
        *p = (char)(*p >= 'A' && *p <= 'Z' ? *p - 'A' + 'a' : *p);
    for (*index = 0; *choices; ++*index) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(text) && strncmp(choices, text, length) == 0)
            return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

/* Put `value` in force for setting `id`, without the blanks around it. */
static bool apply(int id, const char *value)
{
    const struct rule *rule = &rules[id];
    char *text = texts[id];
    value += strspn(value, " \t");
    size_t length = strlen(value);
    while (length > 0 && isspace((unsigned char)value[length - 1]))
        length--;
    if (length >= sizeof texts[id])
        return false;
    snprintf(text, length + 1, "%s", value);
    table[id] = (sley_setting){rule->name, text, rule->default_value, rule->help, 0};
    switch (rule->kind) {
    case CHOICE:
        return parse_choice(rule->choices, text, &table[id].number);
    case INTEGER:
        return sley_parse_integer(text, rule->low, rule->high, &table[id].number);
    case SECONDS:
        return parse_seconds(text, &table[id].number);
    default:
        return true;
    }
}

static void complain(const struct rule *rule, const char *value)
{
    size_t size = sizeof complaint;
    sley_append(complaint, size, "%s=\"%.64s\" is not ", rule->name, value);
    if (rule->kind == CHOICE)
        sley_append(complaint, size, "one of %s", rule->choices);
    else if (rule->kind == INTEGER)
        sley_append(complaint, size, "a whole number from %" PRId64 " to %" PRId64, rule->low,
                    rule->high);
    else if (rule->kind == SECONDS)
        sley_append(complaint, size, "a number of seconds, such as 30 or 0.5");
    else
        sley_append(complaint, size, "shorter than %zu bytes", sizeof texts[0]);
}

const char *sley_setting_peek(enum sley_setting_id id)
{
    const char *value = getenv(rules[id].name);
    return value && *value ? value : rules[id].default_value;
}

static void read_environment(void)
{
    for (int id = 0; id < SLEY_SETTING_COUNT; id++) {
        const char *value = getenv(rules[id].name);
        bool given = value && *value;
        if (given && apply(id, value))
            continue;
        if (given && !*complaint)
            complain(&rules[id], value);
        apply(id, rules[id].default_value);
    }
}

const sley_setting *sley_setting_at(int index)
{
    pthread_once(&once, read_environment);
    return index >= 0 && index < SLEY_SETTING_COUNT ? &table[index] : NULL;
}

const sley_setting *sley_setting_find(const char *name)
{
    for (int id = 0; name && id < SLEY_SETTING_COUNT; id++) {
        if (strcmp(rules[id].name, name) == 0)
            return sley_setting_at(id);
    }
    return NULL;
}

static void warn_of_misspelt_names(void)
{
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncmp(*entry, "SLEY_", 5) != 0)
            continue;
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (!sley_setting_find(name))
            sley_log(SLEY_LOG_WARN, "%s is not a setting; `sley info` lists them", name);
    }
}

sley_status sley_settings_check(void)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    pthread_once(&once, read_environment);
    if (!atomic_flag_test_and_set(&warned))
        warn_of_misspelt_names();
    return *complaint ? sley_fail(SLEY_EINVAL, "%s", complaint) : SLEY_OK;
}

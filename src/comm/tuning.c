#include "comm/tuning.h"

#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/util.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *sley_algorithm_name(sley_algorithm algorithm)
{
    static const char *const names[] = {"auto",         "flag-in-line",  "one-shot",
                                        "two-shot-put", "two-shot-get",  "two-shot-broadcast",
                                        "ring",         "tree",          "reduce-broadcast",
                                        "atomic-add",   "host-doubling", "host-two-shot",
                                        "in-network"};
    return (unsigned)algorithm < SLEY_COUNT(names) ? names[algorithm] : NULL;
}

const char *sley_protocol_name(sley_protocol protocol)
{
    static const char *const names[] = {"auto", "line", "cached", "streaming"};
    return (unsigned)protocol < SLEY_COUNT(names) ? names[protocol] : NULL;
}

uint64_t sley_choice_pack(const sley_choice *choice)
{
    return (uint64_t)(choice->algorithm | choice->protocol << 8 | choice->windows << 12 |
                      choice->channels << 16 | choice->chunk_bytes << 32);
}

void sley_append_choice(char *text, size_t size, uint64_t packed)
{
    const char *algorithm = sley_algorithm_name(packed & 0xff);
    const char *protocol = sley_protocol_name(packed >> 8 & 0xf);
    if (!algorithm || !protocol)
        return;
    int channels = (int)(packed >> 16 & 0xffff);
    sley_append(text, size, "%s, %s protocol, chunks of %" PRIu64 " bytes, %d channel%s%s",
                algorithm, protocol, packed >> 32, channels, channels == 1 ? "" : "s",
                (packed >> 12 & 0xf) == SLEY_WINDOWS_DIRECT ? ", windows direct" : "");
}

/* A profile that was asked for must be good. One that was merely found is only an aid. */
static sley_status read_profile(struct sley_profile *profile, int ranks)
{
    const char *path = sley_profile_path();
    bool named = *sley_setting_text(SLEY_SETTING_PROFILE);
    if (!path || (!named && access(path, F_OK) != 0))
        return SLEY_OK;
    sley_status st = sley_profile_read(profile, path, ranks);
    if (st == SLEY_OK || named)
        return st;
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&warned))
        sley_log(SLEY_LOG_WARN, "%s; going on without it", sley_last_error());
    return SLEY_OK;
}

/* The other ranks may be in other folders. A bare name is left to the dynamic linker's search. */
static sley_status find_tuner(char path[PATH_MAX])
{
    const char *name = sley_setting_text(SLEY_SETTING_TUNER);
    if (!strchr(name, '/'))
        snprintf(path, PATH_MAX, "%s", name);
    else if (!realpath(name, path))
        return sley_fail(SLEY_EINVAL, "SLEY_TUNER is %s: %s", name, strerror(errno));
    return SLEY_OK;
}

sley_status sley_tuning_read(struct sley_tuning *tuning, int ranks)
{
    tuning->forced = (sley_choice){
        .algorithm = sley_setting_number(SLEY_SETTING_ALLREDUCE),
        .protocol = sley_setting_number(SLEY_SETTING_ALLREDUCE_PROTOCOL),
        .chunk_bytes = sley_setting_number(SLEY_SETTING_ALLREDUCE_CHUNK_BYTES),
        .channels = sley_setting_number(SLEY_SETTING_ALLREDUCE_CHANNELS),
        .windows = sley_setting_number(SLEY_SETTING_ALLREDUCE_WINDOWS),
    };
    tuning->deterministic = sley_setting_number(SLEY_SETTING_DETERMINISTIC);
    sley_status st = read_profile(&tuning->profile, ranks);
    return st == SLEY_OK ? find_tuner(tuning->tuner) : st;
}

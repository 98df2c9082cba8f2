/* The one table of SLEY_* settings. A bad value leaves the default in force, and
 * sley_settings_check() reports it. */
#ifndef SLEY_BASE_SETTINGS_H
#define SLEY_BASE_SETTINGS_H

#include <sley/info.h>

enum sley_setting_id {
    SLEY_SETTING_KERNEL,
    SLEY_SETTING_ONEDNN,
    SLEY_SETTING_ONEDNN_LIBRARY,
    SLEY_SETTING_THREADS,
    SLEY_SETTING_TIMEOUT,
    SLEY_SETTING_TRANSPORT,
    SLEY_SETTING_JOB_ID,
    SLEY_SETTING_ROOT,
    SLEY_SETTING_INTERFACE,
    SLEY_SETTING_HEARTBEAT_TIMEOUT,
    SLEY_SETTING_NET,
    SLEY_SETTING_HOSTS,
    SLEY_SETTING_BIND,
    SLEY_SETTING_CHECK_POINTERS,
    SLEY_SETTING_STAGING_BYTES,
    SLEY_SETTING_QUEUE_BYTES,
    SLEY_SETTING_LOG,
    SLEY_SETTING_WARN_AFTER,
    SLEY_SETTING_FLIGHT_DIR,
    SLEY_SETTING_STRAGGLERS,
    SLEY_SETTING_TRACE,
    SLEY_SETTING_DETERMINISTIC,
    SLEY_SETTING_ALLREDUCE,
    SLEY_SETTING_ALLREDUCE_PROTOCOL,
    SLEY_SETTING_ALLREDUCE_CHUNK_BYTES,
    SLEY_SETTING_ALLREDUCE_CHANNELS,
    SLEY_SETTING_ALLREDUCE_WINDOWS,
    SLEY_SETTING_PROFILE,
    SLEY_SETTING_TUNER,
    SLEY_SETTING_CUDA_MODULE,
    SLEY_SETTING_CANN_DEVICES,
    SLEY_SETTING_CANN_LIMITS,
    SLEY_SETTING_COUNT
};

static inline const char *sley_setting_text(enum sley_setting_id id)
{
    return sley_setting_at(id)->value;
}

static inline int64_t sley_setting_number(enum sley_setting_id id)
{
    return sley_setting_at(id)->number;
}

/* The variable as it is now, without fixing the settings: a process may make an id, and then fork
 * ranks that each set their own. */
const char *sley_setting_peek(enum sley_setting_id id);

/* Parse a whole decimal number in [low, high], with optional blanks around it. */
bool sley_parse_integer(const char *text, int64_t low, int64_t high, int64_t *value);

#endif

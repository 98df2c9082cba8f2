/* What the library found and chose: settings, kernels, usable CPUs. */
#ifndef SLEY_INFO_H
#define SLEY_INFO_H

#include <sley/core.h>

/* One row of the table of settings. Each is an environment variable, read once, when the library
 * first needs any of them. The library owns these rows, which may grow at the end. */
typedef struct sley_setting {
    const char *name;          /* "SLEY_THREADS" */
    const char *value;         /* the text in force */
    const char *default_value; /* the text used when the variable is unset or empty */
    const char *help;
    /* `value` parsed: an integer, microseconds, or for a choice between off and on, 0 or 1. Of any
     * other setting, only `value` is promised. */
    int64_t number;
} sley_setting;

/* Row `index`, or null past the last. */
SLEY_API const sley_setting *sley_setting_at(int index);

/* The row called `name`, or null. */
SLEY_API const sley_setting *sley_setting_find(const char *name);

/* SLEY_EINVAL, naming the variable, if any setting has a bad value. */
SLEY_API sley_status sley_settings_check(void);

/* The name of kernel family `index`, slowest first, or null past the last. `runnable`, if not
 * null, receives whether this CPU can run it. */
SLEY_API const char *sley_kernel_at(int index, bool *runnable);

/* The family in use. Fails if SLEY_KERNEL names one that this CPU cannot run. */
SLEY_API sley_status sley_kernel_name(const char **name);

/* Whether any matmuls go through oneDNN, which this may load. `text`, which lasts, says which
 * version does what, or why none is used. Fails, having set both, if SLEY_ONEDNN is on and cannot
 * be met. */
SLEY_API sley_status sley_onednn_info(bool *used, const char **text);

/* The CPUs that this thread can keep busy: its affinity mask, capped by its cgroup's quota. */
SLEY_API int sley_usable_cpus(void);

#endif

#include "comm/config.h"

#include "base/options.h"
#include "base/settings.h"
#include "comm/bind.h"
#include "kernel/gemm.h"

#include <inttypes.h>
#include <string.h>

/* By default, these keep a rank's buffers within 16 MiB. */
#define MAX_STAGING_UNITS 8
#define ALL_QUEUES_BYTES (2560 * 1024) /* of the queues to one rank */
#define QUEUE_OVERHEAD 1536

static const struct buffer_rule {
    const char *option;
    size_t offset; /* in sley_comm_options */
    enum sley_setting_id setting;
    int64_t low, high;
    int64_t unit; /* it is rounded up to this */
} buffer_rules[SLEY_BUFFER_COUNT] = {
    [SLEY_BUFFER_STAGING] = {"staging_bytes", offsetof(sley_comm_options, staging_bytes),
                             SLEY_SETTING_STAGING_BYTES, SLEY_STAGING_UNIT, 64 << 20, SLEY_APART},
    [SLEY_BUFFER_QUEUE] = {"queue_bytes", offsetof(sley_comm_options, queue_bytes),
                           SLEY_SETTING_QUEUE_BYTES, SLEY_QUEUE_UNIT, SLEY_MAX_QUEUE,
                           SLEY_QUEUE_UNIT},
};

static void take_settings(struct sley_config *config)
{
    int64_t timeout_us = sley_setting_number(SLEY_SETTING_TIMEOUT);
    config->timeout_us = timeout_us > 0 ? timeout_us : SLEY_TIMEOUT_NEVER;
    config->threads = (int)sley_setting_number(SLEY_SETTING_THREADS);
    config->bind = sley_setting_number(SLEY_SETTING_BIND);
    config->check_pointers = sley_setting_number(SLEY_SETTING_CHECK_POINTERS);
    for (int id = 0; id < SLEY_BUFFER_COUNT; id++)
        config->buffers[id] = sley_setting_number(buffer_rules[id].setting);
    config->transport = (int)sley_setting_number(SLEY_SETTING_TRANSPORT);
    config->watched = true;
    sley_cpus_read(&config->cpus);
}

/* The threads too: a few of a host's ranks must not take its CPUs for theirs alone. */
static void take_parents(struct sley_config *config, sley_comm *parent)
{
    const struct sley_member *self = sley_comm_member(parent, parent->rank);
    config->timeout_us = parent->timeout_us;
    config->threads = self->threads;
    config->nonblocking = parent->nonblocking;
    config->check_pointers = parent->check_pointers;
    memcpy(config->buffers, self->buffers, sizeof config->buffers);
    config->transport = parent->control->transport;
    config->watched = self->watched || self->polled;
    config->cpus = self->cpus;
    config->place = sley_comm_place(parent);
    config->parent = parent;
}

static sley_status take_switches(struct sley_config *config, const sley_comm_options *options)
{
    const struct {
        const char *name;
        int64_t given;
        bool *value;
    } switches[] = {{"nonblocking", options->nonblocking, &config->nonblocking},
                    {"share", options->share, &config->share},
                    {"bind", options->bind, &config->bind},
                    {"check_pointers", options->check_pointers, &config->check_pointers}};
    for (size_t i = 0; i < SLEY_COUNT(switches); i++) {
        if (switches[i].given < SLEY_DEFAULT || switches[i].given > SLEY_OFF)
            return sley_fail(SLEY_EINVAL,
                             "%s is %" PRId64 "; it must be SLEY_DEFAULT, SLEY_ON or SLEY_OFF",
                             switches[i].name, switches[i].given);
        if (switches[i].given != SLEY_DEFAULT)
            *switches[i].value = switches[i].given == SLEY_ON;
    }
    return SLEY_OK;
}

static sley_status take_buffers(struct sley_config *config, const sley_comm_options *options)
{
    for (int id = 0; id < SLEY_BUFFER_COUNT; id++) {
        const struct buffer_rule *rule = &buffer_rules[id];
        int64_t given = *(const int64_t *)((const char *)options + rule->offset);
        int64_t bytes = given != 0 ? given : config->buffers[id];
        const char *name = given != 0 ? rule->option : sley_setting_at(rule->setting)->name;
        if (sley_option_check(name, bytes, rule->low, rule->high) != SLEY_OK)
            return SLEY_EINVAL;
        config->buffers[id] = sley_round_up(bytes, rule->unit);
    }
    return SLEY_OK;
}

static sley_status take_threads(struct sley_config *config, int64_t threads)
{
    if (threads < 0 || threads > SLEY_MAX_THREADS)
        return sley_fail(SLEY_EINVAL,
                         "threads is %" PRId64 "; a rank has 1 to %d, or 0 for its share", threads,
                         SLEY_MAX_THREADS);
    if (config->share && !config->parent)
        return sley_fail(SLEY_EINVAL, "share is on, but only a split has a parent to share with");
    if (config->share && threads != 0 && threads != config->threads)
        return sley_fail(SLEY_EINVAL, "threads is %" PRId64 ", but it shares the parent's %d",
                         threads, config->threads);
    if (threads != 0)
        config->threads = (int)threads;
    return SLEY_OK;
}

static sley_status take_options(struct sley_config *config, const sley_comm_options *options)
{
    if (options->name && strnlen(options->name, sizeof config->name) > SLEY_MAX_NAME)
        return sley_fail(SLEY_EINVAL, "name is longer than %d bytes", SLEY_MAX_NAME);
    if (options->name)
        sley_append(config->name, sizeof config->name, "%s", options->name);
    if (options->timeout_us != SLEY_TIMEOUT_DEFAULT)
        config->timeout_us = options->timeout_us;
    sley_status st = sley_timeout_check(options->timeout_us);
    if (st == SLEY_OK)
        st = take_switches(config, options);
    if (st == SLEY_OK)
        st = take_buffers(config, options);
    return st == SLEY_OK ? take_threads(config, options->threads) : st;
}

sley_status sley_config_read(struct sley_config *config, const sley_comm_options *options,
                             sley_comm *parent, bool may_bind)
{
    *config = (struct sley_config){0};
    sley_comm_options ours;
    sley_status st = sley_options_read(&ours, sizeof ours, options, "sley_comm_options");
    if (st == SLEY_OK)
        st = sley_settings_check();
    if (st == SLEY_OK)
        st = sley_family_get(&config->family);
    if (st == SLEY_OK)
        st = sley_gemm_check();
    if (st != SLEY_OK)
        return st;
    if (parent)
        take_parents(config, parent);
    else
        take_settings(config);
    st = take_options(config, &ours);
    config->bind = config->bind && may_bind && !config->nonblocking;
    if (st == SLEY_OK && ours.bind == SLEY_ON && !config->bind)
        return sley_fail(SLEY_EINVAL, "bind is on, which only a blocking init of one rank takes; "
                                      "call sley_comm_bind() from the rank's thread");
    return st;
}

int64_t sley_config_usual_staging(int64_t threads)
{
    return sley_min(threads, MAX_STAGING_UNITS) * SLEY_STAGING_UNIT;
}

void sley_config_agree(struct sley_control *control)
{
    int64_t queue = ALL_QUEUES_BYTES / control->size - QUEUE_OVERHEAD;
    const int64_t defaults[SLEY_BUFFER_COUNT] = {
        [SLEY_BUFFER_STAGING] = sley_config_usual_staging(control->most_threads),
        [SLEY_BUFFER_QUEUE] = sley_min(queue - queue % SLEY_QUEUE_UNIT, SLEY_MAX_QUEUE),
    };
    for (int id = 0; id < SLEY_BUFFER_COUNT; id++) {
        int64_t smallest = INT64_MAX;
        for (uint32_t r = 0; r < control->size; r++) {
            if (control->members[r].buffers[id] != 0)
                smallest = sley_min(smallest, control->members[r].buffers[id]);
        }
        control->buffers[id] = smallest < INT64_MAX ? smallest : defaults[id];
    }
}

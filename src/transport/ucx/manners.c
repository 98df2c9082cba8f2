#include "transport/ucx/manners.h"

#include "base/util.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

static _Thread_local struct {
    bool inside;
    char error[200];
} heard;

static bool user_wants_log;

static ucs_log_func_rc_t hear(const char *file, unsigned line, const char *function,
                              ucs_log_level_t level, const ucs_log_component_config_t *component,
                              const char *format, va_list arguments)
{
    (void)file, (void)line, (void)function, (void)component;
    if (!heard.inside || level == UCS_LOG_LEVEL_FATAL)
        return UCS_LOG_FUNC_RC_CONTINUE;
    if (level == UCS_LOG_LEVEL_ERROR && heard.error[0] == '\0')
        vsnprintf(heard.error, sizeof heard.error, format, arguments);
    return user_wants_log ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

static const struct link_map *library_of(const void *address)
{
    Dl_info info;
    void *map = NULL;
    return dladdr1(address, &info, &map, RTLD_DL_LINKMAP) != 0 ? map : NULL;
}

/* The loader lists libraries in the order of their loading, and a module before what it brings. */
static bool loaded_for_us(void)
{
    const struct link_map *ucx = library_of(ucs_status_string(UCS_OK));
    for (const struct link_map *map = library_of(&user_wants_log); map != NULL; map = map->l_next)
        if (map == ucx)
            return true;
    return false;
}

static void teach(void)
{
    user_wants_log = getenv("UCX_LOG_LEVEL") != NULL;
    ucs_log_push_handler(hear);
    if (!loaded_for_us() || getenv("UCX_HANDLE_ERRORS") != NULL ||
        getenv("UCX_DEBUG_SIGNO") != NULL)
        return;
    static const int taken[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGHUP};
    sley_ucx_enter(); /* it warns of those that it had not taken */
    for (size_t i = 0; i < SLEY_COUNT(taken); i++)
        ucs_debug_disable_signal(taken[i]);
    sley_ucx_leave();
}

void sley_ucx_teach_manners(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, teach);
}

void sley_ucx_enter(void)
{
    heard.inside = true;
    heard.error[0] = '\0';
}

void sley_ucx_leave(void)
{
    heard.inside = false;
}

const char *sley_ucx_explain(ucs_status_t status)
{
    return heard.error[0] != '\0' ? heard.error : ucs_status_string(status);
}

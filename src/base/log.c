#include "base/log.h"

#include "base/settings.h"

#include <stdarg.h>
#include <stdio.h>

void sley_log(enum sley_log_level level, const char *format, ...)
{
    if (sley_setting_number(SLEY_SETTING_LOG) < level)
        return;
    char line[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    /* One call, so that the lines of several ranks do not mix. */
    fprintf(stderr, "sley: %s%s\n", level == SLEY_LOG_WARN ? "warning: " : "", line);
}

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void sley_append(char *text, size_t size, const char *format, ...)
{
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, size - used, format, args);
    va_end(args);
}

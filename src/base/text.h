/* Building messages in fixed buffers. */
#ifndef SLEY_BASE_TEXT_H
#define SLEY_BASE_TEXT_H

#include <stddef.h>

/* Append to the string in `text`, which holds `size` bytes. What does not fit is cut. */
void sley_append(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif

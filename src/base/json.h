/* Writing JSON. */
#ifndef SLEY_BASE_JSON_H
#define SLEY_BASE_JSON_H

#include <stdio.h>

/* Write at most `limit` bytes of `text` as a string. What is not UTF-8 becomes U+FFFD. */
void sley_json_string(FILE *out, const char *text, size_t limit);

#endif

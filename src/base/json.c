#include "base/json.h"

#include <string.h>

/* The length of the character at `at`, or 0 if it is not well formed. */
static size_t character_at(const unsigned char *at, size_t left)
{
    size_t length = at[0] < 0x80 ? 1 : at[0] < 0xc2 ? 0 : at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    if (length <= 1 || length > left || at[0] > 0xf4)
        return length == 1;
    /* These bounds leave out overlong forms, surrogates, and what lies past U+10FFFF. */
    unsigned low = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf) {
        if (at[i] < low || at[i] > high)
            return 0;
    }
    return length;
}

void sley_json_string(FILE *out, const char *text, size_t limit)
{
    const unsigned char *at = (const unsigned char *)text;
    fputc('"', out);
    for (size_t left = strnlen(text, limit); left > 0;) {
        size_t length = character_at(at, left);
        if (length == 0)
            fputs("\\ufffd", out);
        else if (*at < 0x20 || *at == '"' || *at == '\\')
            fprintf(out, "\\u%04x", *at);
        else
            fwrite(at, 1, length, out);
        length += length == 0;
        at += length;
        left -= length;
    }
    fputc('"', out);
}

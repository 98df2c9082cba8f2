#include "files/names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define SUGGESTIONS 3
#define MAX_COMPARED 128 /* characters of a name that decide how near it is */

/* Not strverscmp(), which reads digits after a zero as a fraction and puts 010 before 09. */
static int compare_naturally(const char *a, const char *b)
{
    while (*a && *b) {
        if (!isdigit((unsigned char)*a) || !isdigit((unsigned char)*b)) {
            if (*a != *b)
                break;
            a++, b++;
            continue;
        }
        a += strspn(a, "0");
        b += strspn(b, "0");
        size_t digits = strspn(a, DIGITS);
        size_t others = strspn(b, DIGITS);
        int order = digits == others ? memcmp(a, b, digits) : digits < others ? -1 : 1;
        if (order != 0)
            return order;
        a += digits, b += digits;
    }
    return (unsigned char)*a - (unsigned char)*b;
}

static int compare_indices(const void *left, const void *right, void *items)
{
    const char *a = ((const struct array *)items)[*(const int64_t *)left].name;
    const char *b = ((const struct array *)items)[*(const int64_t *)right].name;
    int order = compare_naturally(a, b);
    return order != 0 ? order : strcmp(a, b);
}

/* The fewest edits that make `pattern` match a part of `name`. A part, because a missing prefix
 * or suffix is the commonest slip. */
static int64_t edits_between(const char *pattern, const char *name)
{
    int64_t length = (int64_t)strnlen(name, MAX_COMPARED);
    int64_t row[MAX_COMPARED + 1] = {0};
    for (int64_t i = 0; pattern[i] && i < MAX_COMPARED; i++) {
        bool star = pattern[i] == '*';
        int64_t diagonal = row[0];
        row[0] += !star;
        for (int64_t j = 1; j <= length; j++) {
            bool same = pattern[i] == '?' || pattern[i] == name[j - 1];
            int64_t replaced = diagonal + !same;
            diagonal = row[j];
            int64_t skipped = min64(row[j], row[j - 1]);
            row[j] = star ? skipped : min64(replaced, skipped + 1);
        }
    }
    int64_t fewest = row[0];
    for (int64_t j = 1; j <= length; j++)
        fewest = min64(fewest, row[j]);
    return fewest;
}

/* List the names nearest to `pattern`. `edits` has room for a number for each array. */
static void suggest(char *text, size_t size, int64_t *edits, const struct arrays *arrays,
                    const char *pattern)
{
    for (int64_t i = 0; i < arrays->count; i++)
        edits[i] = edits_between(pattern, arrays->items[i].name);
    for (int64_t shown = 0; shown < min64(SUGGESTIONS, arrays->count); shown++) {
        int64_t best = 0;
        for (int64_t i = 1; i < arrays->count; i++) {
            if (edits[i] < edits[best] ||
                (edits[i] == edits[best] && compare_indices(&i, &best, arrays->items) < 0))
                best = i;
        }
        append(text, size, "%s\"%.200s\"", shown ? ", " : "", arrays->items[best].name);
        edits[best] = INT64_MAX;
    }
}

static void explain_no_match(int64_t *scratch, const struct arrays *arrays, const char *pattern)
{
    char names[1024] = "";
    suggest(names, sizeof names, scratch, arrays, pattern ? pattern : "");
    if (arrays->count == 0)
        sley_fail(SLEY_EINVAL, "holds no tensors");
    else if (pattern)
        sley_fail(SLEY_EINVAL, "has no tensor that matches \"%.200s\"; the nearest: %s", pattern,
                  names);
    else
        sley_fail(SLEY_EINVAL, "holds %" PRId64 " tensors; choose with FILE:NAME among %s%s",
                  arrays->count, names, arrays->count > SUGGESTIONS ? ", ..." : "");
}

int64_t names_pick(int64_t *picked, const struct arrays *arrays, const char *pattern)
{
    int64_t count = 0;
    for (int64_t i = 0; i < arrays->count; i++) {
        const char *name = arrays->items[i].name;
        if (pattern ? strcmp(pattern, name) == 0 : arrays->count == 1) {
            picked[0] = i;
            return 1;
        }
        if (pattern && fnmatch(pattern, name, 0) == 0)
            picked[count++] = i;
    }
    qsort_r(picked, (size_t)count, sizeof *picked, compare_indices, arrays->items);
    if (count == 0)
        explain_no_match(picked, arrays, pattern);
    return count;
}

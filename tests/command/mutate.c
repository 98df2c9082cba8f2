/* mutate_formats FILE...: feed the fuzzer's entry point every truncation of each file, and seeded
 * mutations of it. Prints how many inputs it made. */
#include "fuzz_formats.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MUTANTS 3000
#define CAPACITY 65536 /* a multiple of any page size */

/* Inputs end at an unmapped page, so reading past one faults even without a sanitizer. */
static void feed(uint8_t *guard, const uint8_t *data, size_t size)
{
    LLVMFuzzerTestOneInput(memcpy(guard - size, data, size), size);
}

static size_t below(unsigned *seed, size_t limit)
{
    return (size_t)rand_r(seed) % limit;
}

/* Bytes are replaced rather than added, which keeps the length of a header true. */
static void mutate(uint8_t *data, size_t size, unsigned *seed)
{
    static const char *const tokens[] = {"0",          "9",   "-1",   "9223372036854775807",
                                         "4294967296", ",",   "[",    "]",
                                         "{",          "(",   ")",    "'",
                                         "\"",         "1e9", "null", "L",
                                         ">"};
    size_t at = below(seed, size);
    const char *token = tokens[below(seed, sizeof tokens / sizeof *tokens)];
    size_t kind = below(seed, 4);
    if (kind == 0) {
        data[at] ^= (uint8_t)(1 << below(seed, 8));
        return;
    }
    while (kind > 1 && at < size && (data[at] < '0' || data[at] > '9'))
        at++;
    for (; *token && at < size; token++)
        data[at++] = (uint8_t)*token;
}

int main(int argc, char **argv)
{
    static uint8_t original[CAPACITY];
    static uint8_t mutant[CAPACITY];
    uint8_t *pages =
        mmap(NULL, 2 * CAPACITY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + CAPACITY, CAPACITY, PROT_NONE) != 0)
        return EXIT_FAILURE;
    unsigned seed = 1;
    size_t inputs = 0;
    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "rb");
        if (!file)
            return EXIT_FAILURE;
        size_t size = fread(original, 1, sizeof original, file);
        fclose(file);
        for (size_t length = 0; length <= size; length++, inputs++)
            feed(pages + CAPACITY, original, length);
        for (int m = 0; m < MUTANTS && size > 0; m++, inputs++) {
            memcpy(mutant, original, size);
            for (size_t edits = 1 + below(&seed, 3); edits > 0; edits--)
                mutate(mutant, size, &seed);
            feed(pages + CAPACITY, mutant, size);
        }
    }
    printf("%zu\n", inputs);
    return EXIT_SUCCESS;
}

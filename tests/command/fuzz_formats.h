#ifndef SLEY_TESTS_FUZZ_FORMATS_H
#define SLEY_TESTS_FUZZ_FORMATS_H

#include <stddef.h>
#include <stdint.h>

/* libFuzzer's entry point: read `data` as an input file, and abort if a promise is broken. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif

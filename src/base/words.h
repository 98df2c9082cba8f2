/* Copying a struct through shared memory while its writer may be at work. A mark, which the writer
 * changes before or after, tells the reader whether the copy is whole. */
#ifndef SLEY_BASE_WORDS_H
#define SLEY_BASE_WORDS_H

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#define SLEY_WORDS_OF(type) (sizeof(type) / sizeof(uint64_t))

/* Release, paired with sley_words_load(): a reader that sees a new word also sees the mark that was
 * stored before it. Plain copies would not do: Arm may move them across either mark. */
static inline void sley_words_store(_Atomic uint64_t *words, const void *value, size_t bytes)
{
    for (size_t i = 0; i < bytes / 8; i++) {
        uint64_t word;
        memcpy(&word, (const char *)value + i * 8, 8);
        atomic_store_explicit(&words[i], word, memory_order_release);
    }
}

static inline void sley_words_load(void *value, const _Atomic uint64_t *words, size_t bytes)
{
    for (size_t i = 0; i < bytes / 8; i++) {
        uint64_t word = atomic_load(&words[i]);
        memcpy((char *)value + i * 8, &word, 8);
    }
}

#endif

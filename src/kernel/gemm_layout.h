/* Templates that move weights and x into the forms that the kernels read. struct sley_gemm_format
 * gives their contracts. */
#ifndef SLEY_KERNEL_GEMM_LAYOUT_H
#define SLEY_KERNEL_GEMM_LAYOUT_H

#include "kernel/gemm_vector.h"

/* Where vector `index` of a unit's columns lies, from the same line of its first panel. */
INLINE int64_t unit_offset(int index, int64_t panel_stride)
{
    return index / LINE_VECTORS * panel_stride + index % LINE_VECTORS * VECTOR_BYTES;
}

/* One line of each of a unit's panels, from the one or two rows that make a word. */
INLINE void pack_kn_word(enum format format, char *lines, int64_t panel_stride, const char *row,
                         int64_t stride)
{
    if (format == BF16) {
        UNROLL
        for (int i = 0; i < SLEY_GEMM_COLUMN_UNIT / LANES / 2; i++) {
            vec words[2];
            zip_u16(words, load(row + i * VECTOR_BYTES), load(row + stride + i * VECTOR_BYTES));
            store(lines + unit_offset(2 * i, panel_stride), words[0]);
            store(lines + unit_offset(2 * i + 1, panel_stride), words[1]);
        }
        return;
    }
    const int bytes = SLEY_PANEL_COLUMNS * element_bytes(format);
    UNROLL
    for (int panel = 0; panel < SLEY_UNIT_PANELS; panel++) {
        char *line = lines + panel * panel_stride;
        memcpy(line, row + panel * bytes, bytes);
        if (format == F16)
            memcpy(line + bytes, row + stride + panel * bytes, bytes);
    }
}

INLINE void pack_kn(enum format format, char *panels, int64_t panel_stride, const char *w,
                    int64_t stride, int words, struct sley_prefetch *ahead)
{
    const int64_t word_stride = stride * (SLEY_WORD / element_bytes(format));
    sley_prefetch_spread(ahead, words);
    for (int64_t i = 0; i < words; i++) {
        sley_prefetch_step(ahead);
        pack_kn_word(format, panels + i * SLEY_LINE, panel_stride, w + i * word_stride, stride);
    }
}

/* The inverse of load_part(): store a word of each of LANES columns. */
INLINE void store_words(enum format format, char *line, int index, vec words)
{
    if (format != F16) {
        store(line + index * VECTOR_BYTES, words);
        return;
    }
    half_vec parts[2];
    unzip_u16(parts, words);
    memcpy(line + index * sizeof(half_vec), &parts[0], sizeof(half_vec));
    memcpy(line + index * sizeof(half_vec) + SLEY_LINE / 2, &parts[1], sizeof(half_vec));
}

INLINE void pack_nk(enum format format, char *panel, const char *w, int64_t stride, int lines)
{
    for (int index = 0; index < LINE_VECTORS; index++) {
        const char *columns = w + index * LANES * stride;
        for (int64_t word = 0; word < lines * SLEY_LINE_WORDS; word += LANES) {
            vec square[LANES];
            load_transposed(square, columns + word * SLEY_WORD, stride);
            UNROLL
            for (int i = 0; i < LANES; i++)
                store_words(format, panel + (word + i) * SLEY_LINE, index, square[i]);
        }
    }
}

INLINE void widen(enum format format, char *dst, const char *panel, int lines)
{
    for (int64_t line = 0; line < lines; line++) {
        UNROLL
        for (int i = 0; i < 2 * LINE_VECTORS; i++)
            store(dst + line * 2 * SLEY_LINE + i * VECTOR_BYTES,
                  load_part(format, panel + line * SLEY_LINE, i / LINE_VECTORS, i % LINE_VECTORS));
    }
}

INLINE void convert(enum format format, char *dst, const char *src, int lines)
{
    for (int64_t line = 0; line < lines; line++) {
        UNROLL
        for (int i = 0; i < 2 * LINE_VECTORS; i++)
            store(dst + line * 2 * SLEY_LINE + i * VECTOR_BYTES,
                  load_elements(format, src + line * SLEY_LINE + i * sizeof(half_vec)));
    }
}

#endif

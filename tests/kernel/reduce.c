/* sley_reduce_local() in every family that can run, against a scalar tree, bit for bit. */
#include "kernel/reduce.h"
#include "base/util.h"
#include "support/values.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define MAX_OFFSET 63
#define ROOM (16 * 1024) /* bytes in a buffer: more than any case needs */
#define BATCH 1024
#define UNTOUCHED 0xa5

/* Each buffer ends at a guard page. */
static char *inputs[SLEY_MAX_RANKS];
static char *outputs[2];
static uint64_t seed = 1;

struct trial {
    sley_dtype from, to;
    sley_op op;
    int sources;
    size_t count;
    size_t offset; /* bytes between the end of an array and its guard page */
    bool copy, in_place;
};

static bool is_real(sley_dtype dtype)
{
    return dtype == SLEY_F32 || dtype == SLEY_F16 || dtype == SLEY_BF16 || dtype == SLEY_F64 ||
           dtype >= SLEY_F8E4M3;
}

/* Mostly values of like size, whose sum depends on the order; some are special, or any bits. */
static void fill_element(char *data, sley_dtype dtype, size_t index, int one_odd_in)
{
    static const double special[] = {0.0,     -0.0,     0.0,      -0.0,      INFINITY, -INFINITY,
                                     0x1p-24, 0x1p-133, 0x1p-149, 0x1p-1074, 65504,    0x1.fep127};
    size_t size = sley_dtype_size(dtype);
    uint64_t bits = random_bits(&seed);
    int64_t kind = is_real(dtype) ? random_between(&seed, 0, 3 * one_odd_in - 1) : 0;
    if (!is_real(dtype) && one_odd_in > 8)
        bits |= 1; /* or a long product would be 0 */
    if (kind == 1)
        bits |= UINT64_C(0x7ff17ff17ff17ff1); /* a NaN, of either sign, at any width */
    if (kind <= 1)
        memcpy(data + index * size, &bits, size);
    else if (kind == 2)
        store_real(data, dtype, (int64_t)index, special[bits % SLEY_COUNT(special)]);
    else
        store_real(data, dtype, (int64_t)index, (bits & 1 ? 1 : -1) + random_real(&seed) / 4);
}

static int split(int sources)
{
    return 1 << ilogb(sources - 1);
}

static double real_tree(const struct trial *trial, const void *const *src, int sources, size_t i)
{
    if (sources == 1)
        return load_real(src[0], trial->from, (int64_t)i);
    int left = split(sources);
    double a = real_tree(trial, src, left, i);
    double b = real_tree(trial, src + left, sources - left, i);
    if (trial->op == SLEY_SUM)
        return trial->from == SLEY_F64 ? a + b : (float)a + (float)b;
    if (trial->op == SLEY_PROD)
        return trial->from == SLEY_F64 ? a * b : (float)a * (float)b;
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (trial->op == SLEY_MIN) ? a : b;
}

static uint64_t integer_fold(const struct trial *trial, const void *const *src, size_t i)
{
    size_t size = sley_dtype_size(trial->from);
    bool is_signed = trial->from >= SLEY_I8 && trial->from <= SLEY_I64;
    uint64_t sign = (uint64_t)is_signed << (8 * size - 1);
    uint64_t result = 0;
    for (int s = 0; s < trial->sources; s++) {
        uint64_t value = 0;
        memcpy(&value, (const char *)src[s] + i * size, size);
        if (s > 0 && trial->op == SLEY_SUM)
            result += value;
        else if (s > 0 && trial->op == SLEY_PROD)
            result *= value;
        else if (s == 0 || ((value ^ sign) < (result ^ sign)) == (trial->op == SLEY_MIN))
            result = value;
    }
    return result;
}

static void reference(const struct trial *trial, char *dst, const void *const *src)
{
    size_t size = sley_dtype_size(trial->to);
    for (size_t i = 0; i < trial->count; i++) {
        if (is_real(trial->from))
            store_real(dst, trial->to, (int64_t)i, real_tree(trial, src, trial->sources, i));
        else
            memcpy(dst + i * size, &(uint64_t){integer_fold(trial, src, i)}, size);
    }
}

static char *place(char *buffer, const struct trial *trial, sley_dtype dtype)
{
    return buffer + ROOM - trial->offset - trial->count * sley_dtype_size(dtype);
}

static void check_family(const struct sley_family *family, const struct trial *trial,
                         const void *const *sources, const char *expected)
{
    const void *src[SLEY_MAX_RANKS];
    memcpy(src, sources, (size_t)trial->sources * sizeof *src);
    size_t bytes = trial->count * sley_dtype_size(trial->to);
    size_t span = SLEY_LINE + bytes + trial->offset;
    char *dst = place(outputs[0], trial, trial->to);
    char *copy = place(outputs[1], trial, trial->to);
    memset(dst - SLEY_LINE, UNTOUCHED, span);
    memset(copy - SLEY_LINE, UNTOUCHED, span);
    if (trial->in_place) {
        int shared = (int)(trial->count % (size_t)trial->sources);
        src[shared] = memcpy(dst, src[shared], bytes);
    }

    sley_reduce_local(family, &(struct sley_reduction){dst, trial->copy ? copy : NULL, trial->to,
                                                       trial->from, trial->op, trial->sources, src,
                                                       trial->count, NULL});

    if (memcmp(dst - SLEY_LINE, expected - SLEY_LINE, span) != 0 ||
        (trial->copy && memcmp(copy - SLEY_LINE, expected - SLEY_LINE, span) != 0))
        fail_msg("%s: op %d of %d sources, %zu %s to %s, offset %zu", family->name, trial->op,
                 trial->sources, trial->count, sley_dtype_name(trial->from),
                 sley_dtype_name(trial->to), trial->offset);
}

/* Check every family on the sources as they stand. */
static void check(const struct trial *trial)
{
    static char room[ROOM];
    const void *src[SLEY_MAX_RANKS] = {0};
    for (int s = 0; s < trial->sources; s++)
        src[s] = place(inputs[s], trial, trial->from);
    char *expected = place(room, trial, trial->to);
    memset(expected - SLEY_LINE, UNTOUCHED, (size_t)(room + ROOM - expected) + SLEY_LINE);
    reference(trial, expected, src);

    const struct sley_family *family;
    for (int f = 0; (family = sley_family_at(f)); f++)
        if (family->runnable())
            check_family(family, trial, src, expected);
}

static void check_random(struct trial trial)
{
    trial.copy = random_bits(&seed) & 1;
    trial.in_place = trial.from == trial.to && random_bits(&seed) & 1;
    for (int s = 0; s < trial.sources; s++) {
        char *data = place(inputs[s], &trial, trial.from);
        for (size_t i = 0; i < trial.count; i++)
            fill_element(data, trial.from, i, 2 * trial.sources);
    }
    check(&trial);
}

/* Call `visit` with each combination of types and operation that sley_reduce_local() takes. */
static void each_kind(void (*visit)(struct trial trial))
{
    for (sley_dtype from = SLEY_F32; from <= SLEY_U64; from++) {
        for (sley_op op = SLEY_SUM; op <= SLEY_MAX; op++)
            visit((struct trial){.from = from, .to = from, .op = op});
        for (sley_dtype to = SLEY_F32; from <= SLEY_BF16 && to <= SLEY_BF16; to++)
            if (to != from)
                visit((struct trial){.from = from, .to = to, .op = SLEY_SUM});
    }
}

static void visit_edges(struct trial trial)
{
    for (trial.count = 0; trial.count <= 130; trial.count++) {
        trial.sources = 1 + (int)(trial.count % 9);
        check_random(trial);
    }
    trial.sources = 2;
    for (trial.offset = 0; trial.offset <= MAX_OFFSET; trial.offset++) {
        trial.count = (size_t)random_between(&seed, 0, 130);
        check_random(trial);
    }
}

static void test_short_arrays_at_any_alignment(void **state)
{
    (void)state;
    each_kind(visit_edges);
}

static void visit_trees(struct trial trial)
{
    for (trial.sources = 1; trial.sources <= 34; trial.sources++) {
        trial.count = trial.sources % 12 == 9 ? 1100 : 35; /* the first spans several chunks */
        check_random(trial);
    }
    static const int large[] = {63, 129, 1000, SLEY_MAX_RANKS};
    trial.count = 19;
    for (size_t i = 0; i < SLEY_COUNT(large); i++) {
        trial.sources = large[i];
        check_random(trial);
    }
}

static void test_any_number_of_sources(void **state)
{
    (void)state;
    each_kind(visit_trees);
}

static void visit_special_pairs(struct trial trial)
{
    static const double values[] = {0.0,     -0.0,      1,         -1,    INFINITY, -INFINITY, NAN,
                                    0x1p-24, -0x1p-133, 0x1p-1074, 65504, 16,       0x1.fep127};
    const int64_t length = SLEY_COUNT(values);
    if (!is_real(trial.from))
        return;
    trial.sources = 2;
    trial.count = (size_t)(length * length);
    for (int64_t i = 0; i < length * length; i++) {
        store_real(place(inputs[0], &trial, trial.from), trial.from, i, values[i / length]);
        store_real(place(inputs[1], &trial, trial.from), trial.from, i, values[i % length]);
    }
    check(&trial);
}

static void test_zeros_infinities_and_subnormals(void **state)
{
    (void)state;
    each_kind(visit_special_pairs);
}

/* Every 16-bit value is widened; the midpoint above it, and the fp32 values on either side of
 * that, are narrowed. */
static void check_every_value(sley_dtype dtype)
{
    struct trial widen = {.from = dtype, .to = SLEY_F32, .sources = 1, .count = BATCH};
    struct trial narrow = {.from = SLEY_F32, .to = dtype, .sources = 1, .count = 3 * BATCH};
    for (unsigned first = 0; first <= UINT16_MAX; first += BATCH) {
        uint16_t bits[BATCH + 1];
        for (unsigned i = 0; i <= BATCH; i++)
            bits[i] = (uint16_t)(first + i);
        memcpy(place(inputs[0], &widen, dtype), bits, BATCH * sizeof *bits);
        check(&widen);

        float *near = (float *)place(inputs[0], &narrow, SLEY_F32);
        for (int i = 0; i < BATCH; i++) {
            double value = load_real(bits, dtype, i);
            double gap = load_real(bits, dtype, i | 1) - load_real(bits, dtype, i & ~1);
            near[3 * i] = (float)(value + gap / 2);
            near[3 * i + 1] = nextafterf(near[3 * i], INFINITY);
            near[3 * i + 2] = nextafterf(near[3 * i], -INFINITY);
        }
        check(&narrow);
    }
}

static void test_every_16_bit_value_and_tie(void **state)
{
    (void)state;
    check_every_value(SLEY_F16);
    check_every_value(SLEY_BF16);
}

/* The same for fp8, and its reductions, both those of one pass and the staged ones. */
static void test_every_8_bit_value_and_tie(void **state)
{
    (void)state;
    for (sley_dtype dtype = SLEY_F8E4M3; dtype <= SLEY_F8E5M2; dtype++) {
        struct trial widen = {.from = dtype, .to = SLEY_F32, .sources = 1, .count = 256};
        struct trial narrow = {.from = SLEY_F32, .to = dtype, .sources = 1, .count = 3 * 256};
        uint8_t *bits = (uint8_t *)place(inputs[0], &widen, dtype);
        for (int i = 0; i < 256; i++)
            bits[i] = (uint8_t)i;
        check(&widen);
        float near[3 * 256];
        for (int i = 0; i < 256; i++) {
            double gap = load_real(bits, dtype, i & ~2) - load_real(bits, dtype, (i & ~2) ^ 1);
            double value = load_real(bits, dtype, i);
            near[3 * i] = (float)(value + copysign(gap, value) / 2);
            near[3 * i + 1] = nextafterf(near[3 * i], INFINITY);
            near[3 * i + 2] = nextafterf(near[3 * i], -INFINITY);
        }
        memcpy(place(inputs[0], &narrow, SLEY_F32), near, sizeof near);
        check(&narrow);
        for (sley_op op = SLEY_SUM; op <= SLEY_MAX; op++) {
            struct trial trial = {.from = dtype, .to = dtype, .op = op, .count = 601};
            visit_special_pairs(trial);
            for (trial.sources = 1; trial.sources <= 19; trial.sources += 3)
                check_random(trial);
        }
    }
}

int main(void)
{
    for (size_t i = 0; i < SLEY_COUNT(inputs); i++)
        inputs[i] = guarded_alloc(ROOM);
    for (size_t i = 0; i < SLEY_COUNT(outputs); i++)
        outputs[i] = guarded_alloc(ROOM);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_short_arrays_at_any_alignment),
        cmocka_unit_test(test_any_number_of_sources),
        cmocka_unit_test(test_zeros_infinities_and_subnormals),
        cmocka_unit_test(test_every_16_bit_value_and_tie),
        cmocka_unit_test(test_every_8_bit_value_and_tie),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

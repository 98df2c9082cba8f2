#include "collective/model.h"

#include "support/values.h"

#include <math.h>
#include <string.h>

#define PERIOD 4099 /* a prime, so that a misplaced chunk shows */

static char pools[SLEY_F8E5M2 + 1][PERIOD * 8];

static bool is_real(sley_dtype dtype)
{
    return dtype <= SLEY_F64 || dtype >= SLEY_F8E4M3;
}

void model_init(void)
{
    uint64_t seed = 5;
    for (sley_dtype dtype = SLEY_F32; dtype <= SLEY_F8E5M2; dtype++) {
        size_t size = sley_dtype_size(dtype);
        for (int i = 0; i < PERIOD; i++) {
            uint64_t bits = random_bits(&seed);
            if (dtype == SLEY_BOOL && bits >> 63)
                bits = 0;
            memcpy(pools[dtype] + i * size, &bits, size);
            if (is_real(dtype) && bits >> 56 != 0) /* the rest may be anything */
                store_real(pools[dtype], dtype, i, 3 * random_real(&seed));
        }
    }
}

bool model_allows(int op, sley_dtype dtype)
{
    if (op == SLEY_AVG || op == MODEL_PREMUL)
        return dtype != SLEY_BOOL;
    return op < SLEY_BAND || op > SLEY_BXOR || !is_real(dtype);
}

void model_input(void *data, sley_dtype dtype, uint64_t salt, int rank, size_t first, size_t count)
{
    size_t size = sley_dtype_size(dtype);
    salt += (uint64_t)rank << 40;
    size_t start = (random_bits(&salt) % PERIOD + first) % PERIOD;
    for (size_t done = 0, run; done < count; done += run, start = 0) {
        run = count - done < PERIOD - start ? count - done : PERIOD - start;
        memcpy((char *)data + done * size, pools[dtype] + start * size, run * size);
    }
}

/* Neither commutative nor associative, on the bits of any type. */
static uint64_t scramble(uint64_t left, uint64_t right)
{
    return 3 * left + 7 * right + 1;
}

static void scramble_arrays(void *left, const void *right, size_t count, sley_dtype dtype,
                            void *arg)
{
    size_t size = sley_dtype_size(dtype);
    CHECK(arg == pools && (uintptr_t)left % size == 0 && (uintptr_t)right % size == 0);
    for (size_t i = 0; i < count; i++) {
        uint64_t a = 0, b = 0;
        memcpy(&a, (char *)left + i * size, size);
        memcpy(&b, (const char *)right + i * size, size);
        a = scramble(a, b);
        memcpy((char *)left + i * size, &a, size);
    }
}

static double real_factor(int rank)
{
    return 1.0 / (rank + 3);
}

sley_op model_make_op(sley_comm *comm, int op, sley_dtype dtype)
{
    sley_op made = (sley_op)op;
    int rank = sley_comm_rank(comm);
    if (op == MODEL_CUSTOM)
        CHECK_OK(sley_op_create(&made, comm, scramble_arrays, pools));
    else if (op == MODEL_PREMUL && is_real(dtype))
        CHECK_OK(sley_op_create_premul_sum(&made, comm, &(double){real_factor(rank)}, SLEY_F64));
    else if (op == MODEL_PREMUL)
        CHECK_OK(sley_op_create_premul_sum(&made, comm, &(int64_t){rank - 2}, dtype));
    return made;
}

struct element {
    sley_dtype dtype;
    int op;
    uint64_t salt;
    size_t index;
};

/* Arithmetic on floats narrower than fp64 is in fp32. Doing it in fp64 and rounding is the same. */
static double rounded(const struct element *element, double value)
{
    return element->dtype == SLEY_F64 ? value : (float)value;
}

static double real_tree(const struct element *element, int first, int ranks)
{
    if (ranks == 1) {
        char bytes[8];
        model_input(bytes, element->dtype, element->salt, first, element->index, 1);
        double factor = element->op == MODEL_PREMUL ? rounded(element, real_factor(first)) : 1;
        return rounded(element, factor * load_real(bytes, element->dtype, 0));
    }
    int left = 1 << ilogb(ranks - 1);
    double a = real_tree(element, first, left);
    double b = real_tree(element, first + left, ranks - left);
    if (element->op != SLEY_MIN && element->op != SLEY_MAX)
        return rounded(element, element->op == SLEY_PROD ? a * b : a + b);
    if (isnan(a) || isnan(b))
        return NAN;
    return (a < b || (a == b && signbit(a))) == (element->op == SLEY_MIN) ? a : b;
}

static bool is_signed(sley_dtype dtype)
{
    return dtype >= SLEY_I8 && dtype <= SLEY_I64;
}

/* Cut to the type's width, and extend to 64 bits again. */
static uint64_t wrapped(sley_dtype dtype, uint64_t value)
{
    int spare = 64 - 8 * (int)sley_dtype_size(dtype);
    return is_signed(dtype) ? (uint64_t)((int64_t)(value << spare) >> spare)
                            : value << spare >> spare;
}

static uint64_t join_integers(const struct element *element, uint64_t a, uint64_t b)
{
    bool less = is_signed(element->dtype) ? (int64_t)a < (int64_t)b : a < b;
    switch (element->op) {
    case SLEY_PROD:
        return a * b;
    case SLEY_MIN:
        return less ? a : b;
    case SLEY_MAX:
        return less ? b : a;
    case SLEY_BAND:
        return a & b;
    case SLEY_BOR:
        return a | b;
    case SLEY_BXOR:
        return a ^ b;
    case MODEL_CUSTOM:
        return scramble(a, b);
    default:
        return element->dtype == SLEY_BOOL ? a || b : a + b;
    }
}

static uint64_t integer_tree(const struct element *element, int first, int ranks)
{
    uint64_t value = 0;
    if (ranks == 1) {
        model_input(&value, element->dtype, element->salt, first, element->index, 1);
        if (element->op == MODEL_PREMUL)
            value *= (uint64_t)(first - 2);
        if (element->dtype == SLEY_BOOL && element->op != MODEL_CUSTOM)
            value = value != 0;
    } else {
        int left = 1 << ilogb(ranks - 1);
        value = join_integers(element, integer_tree(element, first, left),
                              integer_tree(element, first + left, ranks - left));
    }
    return wrapped(element->dtype, value);
}

void model_reduce(void *result, sley_dtype dtype, int op, uint64_t salt, int ranks, size_t index)
{
    struct element element = {dtype, op, salt, index};
    int divisor = op == SLEY_AVG ? ranks : 1;
    if (is_real(dtype) && op != MODEL_CUSTOM) {
        store_real(result, dtype, 0, rounded(&element, real_tree(&element, 0, ranks) / divisor));
        return;
    }
    uint64_t value = integer_tree(&element, 0, ranks);
    value = is_signed(dtype) ? (uint64_t)((int64_t)value / divisor) : value / divisor;
    memcpy(result, &value, sley_dtype_size(dtype));
}

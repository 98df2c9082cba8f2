/* Seeded random calls of aclnnGroupedMatMulAllReduce against fp64. One thread drives all ranks. */
#include "harness.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

#define MAX_GROUPS 70
#define MAX_RANKS 8

/* A view with random padding, offset and transposition, seen as rows of its last dimension. */
struct matrix {
    void *block;
    size_t bytes;
    aclDataType type;
    int ndim;
    int64_t dims[6];
    int64_t strides[6];
    int64_t offset;
};

struct problem {
    int size;
    int groups;
    int split;
    aclDataType type;
    bool biased;
    int batch_dims; /* of 2 each, before the rows */
    int64_t rows[MAX_GROUPS];
    int64_t ends[MAX_GROUPS];
    int64_t n[MAX_GROUPS];
    struct share {
        struct matrix x[MAX_GROUPS], weight[MAX_GROUPS], bias[MAX_GROUPS], y[MAX_GROUPS];
    } shares[MAX_RANKS];
};

static uint64_t seed = 1;

static sley_dtype dtype_of(aclDataType type)
{
    return type == ACL_FLOAT ? SLEY_F32 : type == ACL_BF16 ? SLEY_BF16 : SLEY_F16;
}

static void randomize(const struct matrix *m)
{
    for (size_t i = 0; i < m->bytes / aclDataTypeSize(m->type); i++)
        store_real(m->block, dtype_of(m->type), (int64_t)i, random_real(&seed));
}

static struct matrix new_matrix(aclDataType type, int ndim, int64_t rows, int64_t cols)
{
    struct matrix m = {.type = type, .ndim = ndim, .offset = random_between(&seed, 0, 5)};
    bool transposed = ndim >= 2 && random_between(&seed, 0, 2) == 0;
    int64_t step = 1;
    for (int i = ndim - 1; i >= 0; i--) {
        int d = transposed && i >= ndim - 2 ? 2 * ndim - 3 - i : i;
        m.dims[d] = d == ndim - 1 ? cols : d == ndim - 2 ? rows : 2;
        m.strides[d] = step;
        step = step * (m.dims[d] ? m.dims[d] : 1) + random_between(&seed, 0, 1) * 3;
    }
    m.bytes = (size_t)(m.offset + step) * aclDataTypeSize(type);
    m.block = on_device(NULL, m.bytes);
    randomize(&m);
    return m;
}

static double at(const struct matrix *m, int64_t row, int64_t col)
{
    int64_t index = m->offset + col * m->strides[m->ndim - 1];
    for (int d = m->ndim - 2; d >= 0; row /= m->dims[d--])
        index += row % m->dims[d] * m->strides[d];
    return load_real(m->block, dtype_of(m->type), index);
}

static void make_share(const struct problem *p, struct share *share)
{
    int64_t k = 0;
    int64_t all_rows = p->ends[p->groups - 1];
    int ndim = 2 + p->batch_dims;
    for (int g = 0; g < p->groups; g++) {
        if (g == 0 || !(p->split & 1)) {
            k = random_between(&seed, 1, 40);
            share->x[g] = new_matrix(p->type, ndim, p->split & 1 ? all_rows : p->rows[g], k);
        }
        if (g == 0 || !(p->split & 2))
            share->y[g] = new_matrix(p->type, ndim, p->split & 2 ? all_rows : p->rows[g], p->n[g]);
        share->weight[g] = new_matrix(p->type, 2, k, p->n[g]);
        if (p->biased)
            share->bias[g] = new_matrix(p->type == ACL_BF16 ? ACL_FLOAT : p->type, 1, 1, p->n[g]);
    }
}

static struct problem *new_problem(int size, int groups, int variant)
{
    struct problem *p = calloc(1, sizeof *p);
    CHECK(p);
    p->size = size;
    p->groups = groups;
    p->split = variant % 4;
    p->type = variant / 4 % 2 ? ACL_BF16 : ACL_FLOAT16;
    p->biased = random_between(&seed, 0, 2) > 0;
    p->batch_dims = p->split == 0 ? variant / 4 % 5 : 0;
    for (int g = 0; g < groups; g++) {
        p->rows[g] = random_between(&seed, 0, p->batch_dims || groups > 8 ? 3 : 9);
        p->ends[g] = p->rows[g] + (g ? p->ends[g - 1] : 0);
        p->n[g] = g > 0 && p->split & 2 ? p->n[0] : random_between(&seed, 1, 50);
    }
    for (int r = 0; r < size; r++)
        make_share(p, &p->shares[r]);
    return p;
}

static void free_problem(struct problem *p)
{
    for (int i = 0; i < p->size * p->groups; i++) {
        const struct share *share = &p->shares[i % p->size];
        int g = i / p->size;
        OK(aclrtFree(share->x[g].block) | aclrtFree(share->weight[g].block) |
           aclrtFree(share->bias[g].block) | aclrtFree(share->y[g].block));
    }
    free(p);
}

static aclTensorList *list_of(const struct matrix *matrices)
{
    const aclTensor *tensors[MAX_GROUPS];
    uint64_t count = 0;
    for (const struct matrix *m = matrices; count < MAX_GROUPS && m->block; m++) {
        int64_t storage = (int64_t)(m->bytes / aclDataTypeSize(m->type));
        tensors[count++] = aclCreateTensor(m->dims, (uint64_t)m->ndim, m->type, m->strides,
                                           m->offset, ACL_FORMAT_ND, &storage, 1, m->block);
    }
    return aclCreateTensorList(tensors, count);
}

static void queue(const struct problem *p, const struct share *share, const struct rank *rank)
{
    aclTensorList *lists[] = {list_of(share->x), list_of(share->weight), list_of(share->bias),
                              list_of(share->y)};
    aclIntArray *ends = p->split & 1 ? aclCreateIntArray(p->ends, (uint64_t)p->groups) : NULL;
    uint64_t bytes;
    aclOpExecutor *executor;
    OK(aclnnGroupedMatMulAllReduceGetWorkspaceSize(lists[0], lists[1], lists[2], ends, p->split,
                                                   rank->group, "sum", 0, 1, lists[3], &bytes,
                                                   &executor));
    OK(aclnnGroupedMatMulAllReduce(rank->workspace, bytes, executor, rank->stream));
    for (int i = 0; i < 4; i++)
        OK(aclDestroyTensorList(lists[i]));
    OK(aclDestroyIntArray(ends));
}

static void check_element(const struct problem *p, int g, int64_t row, int64_t col)
{
    int64_t shared_row = p->ends[g] - p->rows[g] + row;
    double sum = 0;
    double magnitude = 0;
    for (const struct share *share = p->shares; share < p->shares + p->size; share++) {
        for (int64_t k = 0; k < share->weight[g].dims[0]; k++) {
            double x = p->split & 1 ? at(share->x, shared_row, k) : at(&share->x[g], row, k);
            sum += x * at(&share->weight[g], k, col);
            magnitude += fabs(x);
        }
        sum += p->biased ? at(&share->bias[g], 0, col) : 0;
    }
    double first = 0;
    for (int r = 0; r < p->size; r++) {
        const struct matrix *y = p->shares[r].y;
        double got = p->split & 2 ? at(y, shared_row, col) : at(&y[g], row, col);
        first = r == 0 ? got : first;
        CHECK(got == first);
    }
    CHECK(fabs(first - sum) <=
          unit_roundoff(dtype_of(p->type)) * fabs(sum) + 1e-5 * (magnitude + 1));
}

static void run_and_check(const struct problem *p, const struct rank *ranks)
{
    for (int r = 0; r < p->size; r++)
        queue(p, &p->shares[r], &ranks[r]);
    for (int r = 0; r < p->size; r++)
        OK(aclrtSynchronizeStreamWithTimeout(ranks[r].stream, r % 2 ? 500000 : -1));
    for (int g = 0; g < p->groups; g++) {
        for (int64_t i = 0; i < (p->rows[g] << p->batch_dims) * p->n[g]; i++)
            check_element(p, g, i / p->n[g], i % p->n[g]);
    }
}

static void every_form_matches_fp64(void **state)
{
    (void)state;
    const int *sizes = limits_are_on() ? (int[]){2, 4, 8} : (int[]){1, 3, 5};
    for (int s = 0; s < 3; s++) {
        struct rank *ranks = ranks_create(sizes[s]);
        for (int variant = 0; variant < 20; variant++) {
            struct problem *p = new_problem(sizes[s], (int)random_between(&seed, 1, 4), variant);
            run_and_check(p, ranks);
            free_problem(p);
        }
        ranks_destroy(ranks);
    }
}

static void the_most_groups_match_fp64(void **state)
{
    for (int variant = 0; variant < 4; variant++) {
        struct problem *p = new_problem(2, limits_are_on() ? 64 : MAX_GROUPS, variant);
        run_and_check(p, *state);
        free_problem(p);
    }
}

static void weights_are_read_at_every_run(void **state)
{
    struct problem *p = new_problem(2, 3, 3);
    for (int round = 0; round < 3; round++) {
        for (int g = 0; g < p->groups; g++)
            randomize(&p->shares[round % 2].weight[g]);
        run_and_check(p, *state);
    }
    free_problem(p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_matches_fp64),
        PAIR_TEST(the_most_groups_match_fp64),
        PAIR_TEST(weights_are_read_at_every_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

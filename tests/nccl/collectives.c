/* Collectives, messages, reductions and memory, on host buffers. */
#include "harness.h"
#include "support/values.h"

#include <stdlib.h>
#include <string.h>

#define COUNT 24

static const struct type {
    ncclDataType_t datatype;
    int bytes;
    sley_dtype real; /* for the reference conversions; none for integers */
    bool is_signed;
} types[] = {
    {ncclInt8, 1, 0, true},
    {ncclUint8, 1, 0, false},
    {ncclInt32, 4, 0, true},
    {ncclUint32, 4, 0, false},
    {ncclInt64, 8, 0, true},
    {ncclUint64, 8, 0, false},
    {ncclFloat16, 2, SLEY_F16, true},
    {ncclFloat32, 4, SLEY_F32, true},
    {ncclFloat64, 8, SLEY_F64, true},
    {ncclBfloat16, 2, SLEY_BF16, true},
    {ncclFloat8e4m3, 1, SLEY_F8E4M3, true},
    {ncclFloat8e5m2, 1, SLEY_F8E5M2, true},
};

static void store(void *data, const struct type *type, int index, double value)
{
    int64_t integer = (int64_t)value;
    if (type->real)
        store_real(data, type->real, index, value);
    else
        memcpy((char *)data + index * type->bytes, &integer, type->bytes);
}

/* Never zero. The negative ones tell signed types from unsigned. */
static int input(int rank, int index)
{
    static const int values[] = {1, -2, 3, 2, -1, 4, 3};
    return values[(index + rank * (1 + index / 7)) % 7];
}

/* An unsigned type orders negative inputs last. */
static bool is_less(const struct type *type, double a, double b)
{
    return type->is_signed || (a < 0) == (b < 0) ? a < b : a > b;
}

static double reference(const struct type *type, ncclRedOp_t op, int size, int index)
{
    double result = input(0, index);
    for (int r = 1; r < size; r++) {
        double next = input(r, index);
        if (op == ncclMax || op == ncclMin)
            result = is_less(type, result, next) == (op == ncclMax) ? next : result;
        else
            result = op == ncclProd ? result * next : result + next;
    }
    return op == ncclAvg ? result / size : result;
}

static void reduce_every_way(struct place *place)
{
    for (const struct type *type = types; type < types + ncclNumTypes; type++) {
        /* The others would divide a sum that has wrapped around. */
        int ops = type->is_signed ? ncclNumOps : ncclAvg;
        for (int op = 0; op < ops; op++) {
            uint64_t src[COUNT];
            uint64_t dst[COUNT] = {0};
            uint64_t expected[COUNT] = {0};
            for (int i = 0; i < COUNT; i++) {
                store(src, type, i, input(place->rank, i));
                store(expected, type, i, reference(type, op, place->size, i));
            }
            NCCL_OK(ncclAllReduce(src, dst, COUNT, type->datatype, op, place->comm, NULL));
            CHECK(memcmp(dst, expected, sizeof dst) == 0);
        }
    }
}

static void every_type_and_op(void **state)
{
    (void)state;
    on_threads(4, reduce_every_way, NULL);
}

/* Element i of block b on rank r. */
static int label(int r, int b, int i)
{
    return 10000 * (r + 1) + 100 * b + i;
}

struct buffers {
    int src[MAX_RANKS][COUNT], dst[MAX_RANKS][COUNT];
};

static void refill(struct buffers *buffers, int rank)
{
    memset(buffers->dst, 0, sizeof buffers->dst);
    for (int b = 0; b < MAX_RANKS; b++) {
        for (int i = 0; i < COUNT; i++)
            buffers->src[b][i] = label(rank, b, i);
    }
}

/* `data` is the sum of block `b` over ranks `first` to `last`. */
static void check_block(const int *data, int first, int last, int b)
{
    for (int i = 0; i < COUNT; i++) {
        int sum = 0;
        for (int r = first; r <= last; r++)
            sum += label(r, b, i);
        CHECK(data[i] == sum);
    }
}

static void move_apart(struct place *place)
{
    ncclComm_t comm = place->comm;
    int rank = place->rank;
    int last = place->size - 1;
    bool is_root = rank == last;
    struct buffers b;
    refill(&b, rank);
    NCCL_OK(ncclReduce(b.src, is_root ? b.dst : NULL, COUNT, ncclInt, ncclSum, last, comm, NULL));
    if (is_root)
        check_block(b.dst[0], 0, last, 0);
    NCCL_OK(ncclBroadcast(is_root ? b.src : NULL, b.dst, COUNT, ncclInt, last, comm, NULL));
    check_block(b.dst[0], last, last, 0);
    NCCL_OK(ncclReduceScatter(b.src, b.dst, COUNT, ncclInt, ncclSum, comm, NULL));
    check_block(b.dst[0], 0, last, rank);
    NCCL_OK(ncclScatter(is_root ? b.src : NULL, b.dst, COUNT, ncclInt, last, comm, NULL));
    check_block(b.dst[0], last, last, rank);
    NCCL_OK(ncclAllGather(b.src, b.dst, COUNT, ncclInt, comm, NULL));
    for (int r = 0; r <= last; r++)
        check_block(b.dst[r], r, r, 0);
    NCCL_OK(pncclAlltoAll(b.src, b.dst, COUNT, ncclInt, comm, NULL));
    for (int r = 0; r <= last; r++)
        check_block(b.dst[r], r, r, rank);
    NCCL_OK(ncclGather(b.src[1], is_root ? b.dst : NULL, COUNT, ncclInt, last, comm, NULL));
    for (int r = 0; is_root && r <= last; r++)
        check_block(b.dst[r], r, r, 1);
    NCCL_OK(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclSum, comm, NULL));
}

static void move_in_place(struct place *place)
{
    ncclComm_t comm = place->comm;
    int rank = place->rank;
    int last = place->size - 1;
    struct buffers b;
    int *own = b.src[rank];
    refill(&b, rank);
    NCCL_OK(ncclBcast(b.src, COUNT, ncclInt, last, comm, NULL));
    check_block(b.src[0], last, last, 0);
    refill(&b, rank);
    NCCL_OK(ncclReduceScatter(b.src, own, COUNT, ncclInt, ncclSum, comm, NULL));
    check_block(own, 0, last, rank);
    NCCL_OK(ncclAllGather(own, b.src, COUNT, ncclInt, comm, NULL));
    for (int r = 0; r <= last; r++)
        check_block(b.src[r], 0, last, r);
    refill(&b, rank);
    NCCL_OK(ncclGather(own, b.src, COUNT, ncclInt, last, comm, NULL));
    for (int r = 0; rank == last && r <= last; r++)
        check_block(b.src[r], r, r, r);
    refill(&b, rank);
    NCCL_OK(ncclScatter(b.src, own, COUNT, ncclInt, last, comm, NULL));
    check_block(own, last, last, rank);
}

/* Each is too long to complete before its receive, and all the sends come first. */
static void exchange_messages(struct place *place)
{
    const size_t count = 100000;
    int *src = calloc(2 * count * place->size, sizeof *src);
    CHECK(src);
    int *dst = src + count * place->size;
    for (size_t i = 0; i < count * place->size; i++)
        src[i] = (int)i * MAX_RANKS + place->rank;
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < place->size; r++)
        NCCL_OK(ncclSend(src + r * count, count, ncclInt, r, place->comm, NULL));
    NCCL_OK(ncclGroupStart());
    for (int r = 0; r < place->size; r++)
        NCCL_OK(ncclRecv(dst + r * count, count, ncclInt, r, place->comm, NULL));
    NCCL_OK(ncclGroupEnd());
    NCCL_OK(ncclGroupEnd());
    for (size_t i = 0; i < count * place->size; i++)
        CHECK((size_t)dst[i] == (place->rank * count + i % count) * MAX_RANKS + i / count);
    free(src);
}

static void move_every_way(struct place *place)
{
    move_apart(place);
    move_in_place(place);
    exchange_messages(place);
    NCCL_OK(ncclCommFinalize(place->comm));
}

static void every_movement_among_threads(void **state)
{
    (void)state;
    on_threads(1, move_every_way, NULL);
    on_threads(3, move_every_way, NULL);
}

static void every_movement_among_processes(void **state)
{
    (void)state;
    on_processes(4, move_every_way, NULL);
}

static void premultiply(struct place *place)
{
    ncclComm_t comm = place->comm;
    for (const struct type *type = types; type < types + ncclNumTypes; type++) {
        uint64_t scalar = 0;
        uint64_t one = 0;
        uint64_t sums[2] = {0};
        uint64_t expected[2] = {0};
        ncclRedOp_t ops[2];
        store(&one, type, 0, 1);
        store(&scalar, type, 0, place->rank + 1);
        NCCL_OK(ncclRedOpCreatePreMulSum(&ops[0], &scalar, type->datatype, ncclScalarHostImmediate,
                                         comm));
        NCCL_OK(ncclRedOpCreatePreMulSum(&ops[1], &scalar, type->datatype, ncclScalarDevice, comm));
        store(&scalar, type, 0, place->rank + 3);
        NCCL_OK(ncclGroupStart());
        for (int i = 0; i < 2; i++) {
            NCCL_OK(ncclAllReduce(&one, &sums[i], 1, type->datatype, ops[i], comm, NULL));
            NCCL_OK(ncclRedOpDestroy(ops[i], comm));
        }
        NCCL_OK(ncclGroupEnd());
        store(&expected[0], type, 0, 1 + 2);
        store(&expected[1], type, 0, 3 + 4);
        CHECK(memcmp(sums, expected, sizeof sums) == 0);
    }
    float x = 1;
    ncclRedOp_t op;
    NCCL_OK(ncclRedOpCreatePreMulSum(&op, &x, ncclFloat, ncclScalarHostImmediate, comm));
    NCCL_FAILS(ncclAllReduce(&x, &x, 1, ncclHalf, op, comm, NULL), ncclInvalidArgument, "made for");
    NCCL_OK(ncclRedOpDestroy(op, comm));
    NCCL_FAILS(ncclAllReduce(&x, &x, 1, ncclFloat, op, comm, NULL), ncclInvalidArgument,
               "destroyed");
    NCCL_FAILS(ncclRedOpDestroy(ncclSum, comm), ncclInvalidArgument, "not made");
    check_member(comm, place->rank, 2, 1, 2);
}

static void premultiplied_sums(void **state)
{
    (void)state;
    on_threads(2, premultiply, NULL);
}

static void register_memory(struct place *place)
{
    ncclComm_t comm = place->comm;
    void *data = NULL;
    void *handle = NULL;
    void *base = NULL;
    ncclWindow_t window = NULL;
    NCCL_OK(ncclMemAlloc(&data, 10000));
    CHECK((uintptr_t)data % NCCL_WIN_REQUIRED_ALIGNMENT == 0);
    NCCL_OK(ncclCommRegister(comm, data, 10000, &handle));
    NCCL_OK(ncclCommWindowRegister(comm, data, 8192, &window, NCCL_WIN_COLL_SYMMETRIC));
    CHECK(ncclWinGetUserPtr(comm, window, &base) == ncclSuccess && base == data);
    *(int *)data = 21;
    NCCL_OK(ncclAllReduce(data, data, 1, ncclInt, ncclSum, comm, NULL));
    CHECK(*(int *)data == 42);
    NCCL_FAILS(ncclCommDeregister(comm, window), ncclInvalidUsage, "handle");
    NCCL_OK(ncclCommWindowDeregister(comm, window));
    NCCL_FAILS(ncclCommWindowDeregister(comm, window), ncclInvalidUsage, "deregistered");
    NCCL_FAILS(ncclCommRegister(comm, NULL, 8, &base), ncclInvalidArgument, "data");
    NCCL_OK(ncclCommFinalize(comm));
    NCCL_OK(ncclCommDeregister(comm, handle));
    NCCL_OK(ncclMemFree(data));
    NCCL_FAILS(ncclMemFree(&base), ncclInvalidArgument, "ncclMemAlloc");
}

static void allocation_and_registration(void **state)
{
    (void)state;
    on_threads(2, register_memory, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_movement_among_processes),
        cmocka_unit_test(every_movement_among_threads),
        cmocka_unit_test(every_type_and_op),
        cmocka_unit_test(premultiplied_sums),
        cmocka_unit_test(allocation_and_registration),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

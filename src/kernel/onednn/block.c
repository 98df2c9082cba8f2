#include "kernel/onednn/block.h"

#include <stdatomic.h>
#include <string.h>

#define TYPES 3
#define HEIGHTS (SLEY_GEMM_MAX_ROWS / SLEY_BLOCK_ROW_UNIT)
#define DEPTHS (SLEY_BLOCK_MAX_LINES / 2 + 1)

/* With a scratchpad each, any number of threads may run a primitive at once. */
static struct slot {
    struct dnnl_primitive *_Atomic primitive;
    atomic_bool unimplemented;
} slots[TYPES][HEIGHTS][DEPTHS];

static int type_of(sley_dtype dtype)
{
    return dtype == SLEY_F16 ? DNNL_F16 : dtype == SLEY_BF16 ? DNNL_BF16 : DNNL_F32;
}

static int describe_matrix(struct dnnl_memory_desc **desc, const struct dnnl_functions *call,
                           int64_t rows, int64_t cols, sley_dtype dtype, int tag)
{
    const int64_t dims[DNNL_MAX_DIMS] = {rows, cols};
    return call->memory_desc_create_with_tag(desc, 2, dims, type_of(dtype), tag);
}

/* Strict, or ONEDNN_DEFAULT_FPMATH_MODE could have fp32 rounded to fewer bits. */
static int make_attributes(struct dnnl_primitive_attr **attr, const struct dnnl_functions *call)
{
    int st = call->primitive_attr_create(attr);
    if (st == DNNL_SUCCESS)
        st = call->primitive_attr_set_scratchpad_mode(*attr, DNNL_SCRATCHPAD_USER);
    return st == DNNL_SUCCESS ? call->primitive_attr_set_fpmath_mode(*attr, DNNL_FPMATH_STRICT)
                              : st;
}

static int describe(struct dnnl_primitive_desc **desc, const struct sley_dnnl *dnnl,
                    struct sley_block_shape shape)
{
    const struct dnnl_functions *call = &dnnl->call;
    const int64_t depth = shape.lines * SLEY_LINE / (int64_t)sley_dtype_size(shape.dtype);
    /* Pairs along K, for 64 columns: what AMX loads, so that oneDNN need not copy them again. */
    const int layout = shape.dtype == SLEY_F32 ? DNNL_TAG_AB : DNNL_TAG_BA16A64B2A;
    struct dnnl_memory_desc *x = NULL, *weights = NULL, *sums = NULL;
    struct dnnl_primitive_attr *attr = NULL;

    int st = describe_matrix(&x, call, shape.rows, depth, shape.dtype, DNNL_TAG_AB);
    if (st == DNNL_SUCCESS)
        st = describe_matrix(&weights, call, depth, SLEY_GEMM_COLUMN_UNIT, shape.dtype, layout);
    if (st == DNNL_SUCCESS)
        st = describe_matrix(&sums, call, shape.rows, SLEY_GEMM_COLUMN_UNIT, SLEY_F32, DNNL_TAG_AB);
    if (st == DNNL_SUCCESS)
        st = make_attributes(&attr, call);
    if (st == DNNL_SUCCESS)
        st = call->matmul_primitive_desc_create(desc, dnnl->engine, x, weights, NULL, sums, attr);

    call->primitive_attr_destroy(attr);
    call->memory_desc_destroy(sums);
    call->memory_desc_destroy(weights);
    call->memory_desc_destroy(x);
    return st;
}

static const char *implementation_of(const struct dnnl_functions *call,
                                     const struct dnnl_primitive_desc *desc)
{
    const char *name = "";
    call->primitive_desc_query(desc, DNNL_QUERY_IMPLEMENTATION, 0, (void *)&name);
    return name;
}

static bool is_usable(const struct dnnl_functions *call, const struct dnnl_primitive_desc *desc)
{
    const size_t scratchpad =
        call->memory_desc_get_size(call->primitive_desc_query_md(desc, DNNL_QUERY_SCRATCHPAD, 0));
    return strncmp(implementation_of(call, desc), "ref", 3) != 0 &&
           scratchpad <= sizeof((struct sley_block_memory *)NULL)->scratchpad;
}

/* Threads that race here all make the same primitive, and the first one's is kept. With no lock,
 * none waits for another, and a fork cannot leave one held. */
static int fill_slot(struct slot *slot, const struct sley_dnnl *dnnl, struct sley_block_shape shape)
{
    const struct dnnl_functions *call = &dnnl->call;
    struct dnnl_primitive_desc *desc = NULL;
    struct dnnl_primitive *made = NULL, *none = NULL;
    int st = describe(&desc, dnnl, shape);
    if (st == DNNL_SUCCESS)
        st = is_usable(call, desc) ? call->primitive_create(&made, desc) : DNNL_UNIMPLEMENTED;
    call->primitive_desc_destroy(desc);
    if (st == DNNL_UNIMPLEMENTED)
        atomic_store(&slot->unimplemented, true);
    if (st == DNNL_SUCCESS && !atomic_compare_exchange_strong(&slot->primitive, &none, made))
        call->primitive_destroy(made);
    return st;
}

static int find_primitive(struct sley_block *block, struct sley_block_shape shape)
{
    struct slot *slot = &slots[type_of(shape.dtype) - DNNL_F16]
                              [shape.rows / SLEY_BLOCK_ROW_UNIT - 1][shape.lines / 2];
    if (atomic_load(&slot->unimplemented))
        return DNNL_UNIMPLEMENTED;
    int st = atomic_load(&slot->primitive) ? DNNL_SUCCESS : fill_slot(slot, block->dnnl, shape);
    block->primitive = atomic_load(&slot->primitive);
    return st;
}

int sley_block_open(struct sley_block *block, const struct sley_dnnl *dnnl,
                    struct sley_block_shape shape, struct sley_block_memory *memory)
{
    const struct dnnl_functions *call = &dnnl->call;
    const struct {
        int index, query;
        void *data;
    } operands[SLEY_BLOCK_ARGUMENTS] = {
        {DNNL_ARG_SRC, DNNL_QUERY_SRC, memory->x},
        {DNNL_ARG_WEIGHTS, DNNL_QUERY_WEIGHTS, memory->weights},
        {DNNL_ARG_DST, DNNL_QUERY_DST, memory->sums},
        {DNNL_ARG_SCRATCHPAD, DNNL_QUERY_SCRATCHPAD, memory->scratchpad},
    };
    *block = (struct sley_block){.dnnl = dnnl};
    const struct dnnl_primitive_desc *desc = NULL;
    int st = find_primitive(block, shape);
    if (st == DNNL_SUCCESS)
        st = call->primitive_get_primitive_desc(block->primitive, &desc);
    if (st != DNNL_SUCCESS)
        return st;
    block->implementation = implementation_of(call, desc);
    st = call->stream_create(&block->stream, dnnl->engine, DNNL_STREAM_IN_ORDER);
    for (int i = 0; i < SLEY_BLOCK_ARGUMENTS && st == DNNL_SUCCESS; i++) {
        block->arguments[i].index = operands[i].index;
        st = call->memory_create(&block->arguments[i].memory,
                                 call->primitive_desc_query_md(desc, operands[i].query, 0),
                                 dnnl->engine, operands[i].data);
    }
    return st;
}

int sley_block_multiply(const struct sley_block *block)
{
    const struct dnnl_functions *call = &block->dnnl->call;
    int st = call->primitive_execute(block->primitive, block->stream, SLEY_BLOCK_ARGUMENTS,
                                     block->arguments);
    return st == DNNL_SUCCESS ? call->stream_wait(block->stream) : st;
}

void sley_block_close(struct sley_block *block)
{
    for (int i = 0; i < SLEY_BLOCK_ARGUMENTS; i++)
        block->dnnl->call.memory_destroy(block->arguments[i].memory);
    block->dnnl->call.stream_destroy(block->stream);
}

#include "onednn/spy.h"

#include "base/module.h"
#include "base/util.h"
#include "kernel/onednn/library.h"
#include "support/ranks.h"

#include <stdlib.h>
#include <string.h>

enum {
    DNNL_OUT_OF_MEMORY = 1,
    DNNL_ARG_FROM = DNNL_ARG_SRC,
    DNNL_ARG_TO = DNNL_ARG_DST,
    DNNL_QUERY_DIMS = 257
};

struct spy spy;

static struct dnnl_functions real;
static int (*get_data_handle)(const struct dnnl_memory *memory, void **data);
static int (*get_memory_desc)(const struct dnnl_memory *memory,
                              const struct dnnl_memory_desc **desc);
static int (*memory_desc_query)(const struct dnnl_memory_desc *desc, int what, void *result);
static int (*reorder_desc_create)(struct dnnl_primitive_desc **desc,
                                  const struct dnnl_memory_desc *from, struct dnnl_engine *here,
                                  const struct dnnl_memory_desc *to, struct dnnl_engine *there,
                                  const struct dnnl_primitive_attr *attr);
static struct dnnl_engine *engine;

/* What Sley last said of its 16-bit x and weights, which it describes in that order. */
static int narrow_type, narrow_tags[2], described;

static const struct dnnl_release *version(void)
{
    static struct dnnl_release claimed;
    claimed = *real.version();
    claimed.major = spy.major ? spy.major : claimed.major;
    claimed.cpu_runtime = spy.cpu_runtime ? spy.cpu_runtime : claimed.cpu_runtime;
    return &claimed;
}

static int memory_desc_create_with_tag(struct dnnl_memory_desc **desc, int ndims,
                                       const int64_t *dims, int type, int tag)
{
    if (!spy.amx || type == DNNL_F32)
        return real.memory_desc_create_with_tag(desc, ndims, dims, type, tag);
    if (type != (spy.amx == SLEY_BF16 ? DNNL_BF16 : DNNL_F16))
        return DNNL_UNIMPLEMENTED;
    narrow_type = type;
    narrow_tags[described++ % 2] = tag;
    return real.memory_desc_create_with_tag(desc, ndims, dims, DNNL_F32, DNNL_TAG_AB);
}

static int primitive_desc_query(const struct dnnl_primitive_desc *desc, int what, int index,
                                void *result)
{
    if (!spy.amx || what != DNNL_QUERY_IMPLEMENTATION)
        return real.primitive_desc_query(desc, what, index, result);
    *(const char **)result = "brg_matmul:avx10_1_512_amx";
    return DNNL_SUCCESS;
}

static int primitive_create(struct dnnl_primitive **primitive,
                            const struct dnnl_primitive_desc *desc)
{
    spy.primitives++;
    return spy.cannot_create ? DNNL_OUT_OF_MEMORY : real.primitive_create(primitive, desc);
}

/* A new fp32 copy of an operand that oneDNN believes to be fp32, and that really is 16-bit. */
static struct dnnl_memory *widen(const struct dnnl_memory *operand, int tag, float *room)
{
    const struct dnnl_memory_desc *wide;
    struct dnnl_memory_desc *narrow;
    const int64_t *dims;
    void *data;
    CHECK(!get_memory_desc(operand, &wide) && !get_data_handle(operand, &data));
    CHECK(!memory_desc_query(wide, DNNL_QUERY_DIMS, (void *)&dims));
    CHECK(!real.memory_desc_create_with_tag(&narrow, 2, dims, narrow_type, tag));

    struct dnnl_argument arguments[] = {{DNNL_ARG_FROM, NULL}, {DNNL_ARG_TO, NULL}};
    struct dnnl_primitive_desc *desc;
    struct dnnl_primitive *reorder;
    struct dnnl_stream *stream;
    CHECK(!real.stream_create(&stream, engine, DNNL_STREAM_IN_ORDER));
    CHECK(!real.memory_create(&arguments[0].memory, narrow, engine, data));
    CHECK(!real.memory_create(&arguments[1].memory, wide, engine, room));
    CHECK(!reorder_desc_create(&desc, narrow, engine, wide, engine, NULL));
    CHECK(!real.primitive_create(&reorder, desc));
    CHECK(!real.primitive_execute(reorder, stream, 2, arguments) && !real.stream_wait(stream));
    real.stream_destroy(stream);
    real.primitive_destroy(reorder);
    real.primitive_desc_destroy(desc);
    real.memory_destroy(arguments[0].memory);
    real.memory_desc_destroy(narrow);
    return arguments[1].memory;
}

static int execute_widened(const struct dnnl_primitive *primitive, struct dnnl_stream *stream,
                           int count, const struct dnnl_argument *arguments)
{
    static float room[2][1 << 19];
    struct dnnl_argument wide[4];
    CHECK(count == 4 && arguments[0].index == DNNL_ARG_SRC &&
          arguments[1].index == DNNL_ARG_WEIGHTS);
    memcpy(wide, arguments, sizeof wide);
    for (int i = 0; i < 2; i++)
        wide[i].memory = widen(arguments[i].memory, narrow_tags[i], room[i]);
    int st = real.primitive_execute(primitive, stream, count, wide);
    for (int i = 0; i < 2; i++)
        real.memory_destroy(wide[i].memory);
    return st;
}

static int primitive_execute(const struct dnnl_primitive *primitive, struct dnnl_stream *stream,
                             int count, const struct dnnl_argument *arguments)
{
    if (++spy.executions == spy.failing_call)
        return DNNL_OUT_OF_MEMORY;
    if (spy.idle)
        return DNNL_SUCCESS;
    return (spy.amx ? execute_widened : real.primitive_execute)(primitive, stream, count,
                                                                arguments);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
sley_status __real_sley_module_symbol(void **symbol, const char *file, const char *name);
sley_status __wrap_sley_module_symbol(void **symbol, const char *file, const char *name);

/* Sley's loader finds the real functions for the spy, which stands aside meanwhile. */
static sley_status load(const char *file)
{
    struct sley_dnnl dnnl = {0};
    sley_status st = sley_dnnl_load(&dnnl, file);
    if (st != SLEY_OK)
        return st;
    CHECK_OK(sley_module_symbol((void **)&get_data_handle, file, "dnnl_memory_get_data_handle"));
    CHECK_OK(sley_module_symbol((void **)&get_memory_desc, file, "dnnl_memory_get_memory_desc"));
    CHECK_OK(sley_module_symbol((void **)&memory_desc_query, file, "dnnl_memory_desc_query"));
    CHECK_OK(sley_module_symbol((void **)&reorder_desc_create, file,
                                "dnnl_reorder_primitive_desc_create"));
    real = dnnl.call;
    engine = dnnl.engine;
    return SLEY_OK;
}

sley_status __wrap_sley_module_symbol(void **symbol, const char *file, const char *name)
{
    static const struct {
        const char *name;
        void (*function)(void);
    } spies[] = {
        {"dnnl_version", (void (*)(void))version},
        {"dnnl_memory_desc_create_with_tag", (void (*)(void))memory_desc_create_with_tag},
        {"dnnl_primitive_desc_query", (void (*)(void))primitive_desc_query},
        {"dnnl_primitive_create", (void (*)(void))primitive_create},
        {"dnnl_primitive_execute", (void (*)(void))primitive_execute},
    };
    static bool loaded;
    if (!loaded) {
        loaded = true;
        sley_status st = load(file);
        if (st != SLEY_OK)
            return st;
    }
    for (size_t i = 0; engine && i < SLEY_COUNT(spies); i++) {
        if (strcmp(name, spies[i].name) == 0) {
            memcpy((void *)symbol, (const void *)&spies[i].function, sizeof *symbol);
            return SLEY_OK;
        }
    }
    return __real_sley_module_symbol(symbol, file, name);
}
/* NOLINTEND(bugprone-reserved-identifier) */

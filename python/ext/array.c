#include "array.h"

#include "dlpack.h"
#include "hold.h"
#include "take.h"
#include "view.h"

#include <string.h>

#define KNOWN_TYPES 8

static const struct {
    uint8_t code;
    const char *formats; /* the buffer protocol's letters */
    const char *numpy;   /* the name of a type that ml_dtypes adds, which has no letter */
} dtypes[] = {
    [SLEY_F32] = {DL_FLOAT, "f", NULL},
    [SLEY_F16] = {DL_FLOAT, "e", NULL},
    [SLEY_BF16] = {DL_BFLOAT, "", "bfloat16"},
    [SLEY_F64] = {DL_FLOAT, "d", NULL},
    [SLEY_I8] = {DL_INT, "b", NULL},
    [SLEY_I16] = {DL_INT, "h", NULL},
    [SLEY_I32] = {DL_INT, "il", NULL},
    [SLEY_I64] = {DL_INT, "lqn", NULL},
    [SLEY_U8] = {DL_UINT, "Bc", NULL},
    [SLEY_U16] = {DL_UINT, "H", NULL},
    [SLEY_U32] = {DL_UINT, "IL", NULL},
    [SLEY_U64] = {DL_UINT, "LQN", NULL},
    [SLEY_BOOL] = {DL_BOOL, "?", NULL},
    [SLEY_F8E4M3] = {DL_F8E4M3FN, "", "float8_e4m3fn"},
    [SLEY_F8E5M2] = {DL_F8E5M2, "", "float8_e5m2"},
};

#define FOR_DTYPES(dtype)                                                                          \
    for (sley_dtype dtype = SLEY_F32; (dtype) < sizeof dtypes / sizeof *dtypes; (dtype)++)

/* One array that is being read. */
struct source {
    struct call *call;
    const char *name;
    PyObject *object;
    bool writable;
    bool flat; /* only the order of its elements matters */
};

static bool set_shape(const struct source *source, sley_tensor *view, int ndim)
{
    if (ndim < 0 || ndim > SLEY_MAX_DIMS)
        call_refuse(source->call, "%s has %d dimensions; the most is %d", source->name, ndim,
                    SLEY_MAX_DIMS);
    view->ndim = ndim;
    return !source->call->failed;
}

static void check_writable(const struct source *source, bool read_only)
{
    if (source->writable && read_only)
        call_refuse(source->call, "%s is read-only", source->name);
}

static void read_device(const struct source *source, sley_tensor *view, const struct dl_tensor *dl)
{
    if (dl->device_type == DL_CUDA || dl->device_type == DL_CUDA_MANAGED) {
        view->memory = SLEY_MEMORY_CUDA;
        view->device = dl->device_id;
    } else if (dl->device_type != DL_CPU && dl->device_type != DL_CUDA_HOST) {
        call_refuse(source->call, "%s is on DLPack device type %d, not on the CPU or a CUDA device",
                    source->name, dl->device_type);
    }
}

/* Past the limit of dimensions, a dense array is still a run of elements. */
static void flatten(struct dl_tensor *dl, int64_t *length)
{
    *length = 1;
    bool dense = true;
    for (int d = dl->ndim - 1; d >= 0; *length *= dl->shape[d--])
        dense &= !dl->strides || dl->shape[d] == 1 || dl->strides[d] == *length;
    if (dense || *length == 0) {
        dl->ndim = 1;
        dl->shape = length;
        dl->strides = NULL;
    }
}

static void read_dlpack(const struct source *source, sley_tensor *view, struct dl_tensor dl)
{
    FOR_DTYPES(dtype)
    {
        if (dtypes[dtype].code == dl.code && 8 * sley_dtype_size(dtype) == dl.bits) {
            view->dtype = dtype;
            break;
        }
    }
    if (!view->dtype || dl.lanes != 1)
        call_refuse(source->call, "%s has a type that Sley lacks (DLPack code %d, %d bits)%s",
                    source->name, dl.code, dl.bits * dl.lanes,
                    dl.code == DL_COMPLEX ? ": view complex numbers as pairs of reals" : "");
    read_device(source, view, &dl);
    int64_t length;
    if (dl.ndim > SLEY_MAX_DIMS && source->flat)
        flatten(&dl, &length);
    if (!set_shape(source, view, dl.ndim))
        return;
    view->data = dl.data ? (char *)dl.data + dl.byte_offset : NULL;
    int64_t dense = 1;
    for (int d = dl.ndim - 1; d >= 0; dense *= dl.shape[d--]) {
        view->shape[d] = dl.shape[d];
        view->stride[d] = dl.strides ? dl.strides[d] : dense;
    }
}

/* A class such as DTensor inherits PyTorch's table, which gives an address that means nothing. */
static bool wraps_tensors(PyTypeObject *type)
{
    PyObject *dispatch = PyObject_GetAttrString((PyObject *)type, "__torch_dispatch__");
    bool wraps = dispatch && !PyCFunction_Check(dispatch);
    PyErr_Clear();
    Py_XDECREF(dispatch);
    return wraps;
}

static int refuse_wrapper(void *object, struct dl_tensor *tensor)
{
    (void)tensor;
    PyErr_Format(PyExc_TypeError, "%R stands for other tensors; pass a plain one",
                 Py_TYPE((PyObject *)object));
    return -1;
}

static const struct dl_exchange *find_exchange(PyTypeObject *type)
{
    static const struct dl_exchange refusal = {.describe = refuse_wrapper};
    if (wraps_tensors(type))
        return &refusal;
    PyObject *capsule = PyObject_GetAttrString((PyObject *)type, "__dlpack_c_exchange_api__");
    const struct dl_exchange *table =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    PyErr_Clear();
    Py_XDECREF(capsule);
    while (table && table->major != DL_MAJOR)
        table = table->previous;
    return table && table->describe ? table : NULL;
}

/* The type's table, which lasts as long as the process, or null. */
static const struct dl_exchange *exchange_of(PyTypeObject *type)
{
    static struct {
        PyObject *type;
        const struct dl_exchange *table;
    } known[KNOWN_TYPES];
    static unsigned next;
    for (int i = 0; i < KNOWN_TYPES; i++) {
        if (known[i].type == (PyObject *)type)
            return known[i].table;
    }
    const struct dl_exchange *table = find_exchange(type);
    unsigned slot = next++ % KNOWN_TYPES;
    PyObject *forgotten = known[slot].type;
    known[slot].type = Py_NewRef((PyObject *)type);
    known[slot].table = table;
    Py_XDECREF(forgotten);
    return table;
}

/* A PyTorch tensor lets go of its memory when its `data` is replaced, as Module.to() does. */
static void keep_storage(struct call *call, PyObject *object)
{
    bool outlasts = call->lends || stream_holds(call->stream) || group_is_open();
    if (outlasts && !call->failed && PyObject_HasAttrString(object, "untyped_storage"))
        call_keep(call, PyObject_CallMethod(object, "untyped_storage", NULL));
}

static void read_exchange(const struct source *source, sley_tensor *view,
                          const struct dl_exchange *table)
{
    struct dl_tensor dl;
    call_keep(source->call,
              table->describe(source->object, &dl) ? NULL : Py_NewRef(source->object));
    if (!source->call->failed)
        read_dlpack(source, view, dl);
    keep_storage(source->call, source->object);
}

static PyObject *export_capsule(PyObject *object)
{
    PyObject *method = PyObject_GetAttrString(object, "__dlpack__");
    PyObject *none = PyTuple_New(0);
    PyObject *keywords = Py_BuildValue("{s(ii)sO}", "max_version", DL_MAJOR, 1, "copy", Py_False);
    PyObject *capsule = method && none && keywords ? PyObject_Call(method, none, keywords) : NULL;
    if (!capsule && method && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        capsule = PyObject_CallNoArgs(method);
    }
    Py_XDECREF(keywords);
    Py_XDECREF(none);
    Py_XDECREF(method);
    return capsule;
}

/* The capsule is not marked as consumed, so it goes on owning the tensor. */
static void read_capsule(const struct source *source, sley_tensor *view)
{
    PyObject *capsule = export_capsule(source->object);
    call_keep(source->call, capsule);
    if (source->call->failed)
        return;
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        read_dlpack(source, view, *(struct dl_tensor *)PyCapsule_GetPointer(capsule, "dltensor"));
        return;
    }
    const struct dl_versioned *dl = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    PyErr_Clear();
    if (!dl || dl->major != DL_MAJOR) {
        call_refuse(source->call, "%s.__dlpack__() gave no tensor of DLPack 1", source->name);
        return;
    }
    check_writable(source, dl->flags & DL_READ_ONLY);
    read_dlpack(source, view, dl->tensor);
}

static sley_dtype dtype_of_format(const char *format, Py_ssize_t bytes)
{
    format = format ? format : "B";
    format += *format && strchr(PY_LITTLE_ENDIAN ? "@=<" : "@=>", *format);
    FOR_DTYPES(dtype)
    {
        if (strlen(format) == 1 && strchr(dtypes[dtype].formats, *format) &&
            sley_dtype_size(dtype) == (size_t)bytes)
            return dtype;
    }
    return SLEY_DTYPE_NONE;
}

static sley_dtype dtype_by_name(PyObject *object)
{
    PyObject *attribute = PyObject_GetAttrString(object, "dtype");
    PyObject *name = attribute ? PyObject_Str(attribute) : NULL;
    sley_dtype found = SLEY_DTYPE_NONE;
    FOR_DTYPES(dtype)
    {
        if (name && dtypes[dtype].numpy &&
            PyUnicode_CompareWithASCIIString(name, dtypes[dtype].numpy) == 0)
            found = dtype;
    }
    PyErr_Clear();
    Py_XDECREF(name);
    Py_XDECREF(attribute);
    return found;
}

static void read_layout(const struct source *source, sley_tensor *view, const Py_buffer *buffer)
{
    if (buffer->ndim > SLEY_MAX_DIMS && source->flat && PyBuffer_IsContiguous(buffer, 'C')) {
        *view = sley_vector(buffer->buf, view->dtype, buffer->len / buffer->itemsize);
        return;
    }
    if (!set_shape(source, view, buffer->ndim))
        return;
    view->data = buffer->buf;
    Py_ssize_t dense = buffer->itemsize;
    for (int d = buffer->ndim - 1; d >= 0; dense *= buffer->shape[d--]) {
        Py_ssize_t stride = buffer->strides ? buffer->strides[d] : dense;
        if (stride % buffer->itemsize != 0)
            call_refuse(source->call, "a stride of %s is not whole elements", source->name);
        view->shape[d] = buffer->shape[d];
        view->stride[d] = stride / buffer->itemsize;
    }
}

static void read_buffer(const struct source *source, sley_tensor *view)
{
    PyObject *object = source->object;
    Py_buffer buffer;
    if (PyObject_GetBuffer(object, &buffer, PyBUF_RECORDS_RO) == 0) {
        view->dtype = dtype_of_format(buffer.format, buffer.itemsize);
    } else {
        PyErr_Clear();
        view->dtype = dtype_by_name(object);
        if (PyObject_GetBuffer(object, &buffer, PyBUF_STRIDES) < 0) {
            source->call->failed = true;
            return;
        }
    }
    if (sley_dtype_size(view->dtype) != (size_t)buffer.itemsize || !view->dtype)
        call_refuse(source->call, "%s has a type that Sley lacks (buffer format '%s')",
                    source->name, buffer.format ? buffer.format : "");
    check_writable(source, buffer.readonly);
    if (!source->call->failed)
        read_layout(source, view, &buffer);
    /* An exporter that counts its exports, as bytearray does, may move its memory once none is
     * left. */
    bool counts = PyType_GetSlot(Py_TYPE(object), Py_bf_releasebuffer) != NULL;
    if (!source->call->failed)
        call_keep(source->call, counts ? PyMemoryView_FromObject(object) : Py_NewRef(object));
    PyBuffer_Release(&buffer);
}

static sley_tensor read_tensor(const struct source *source)
{
    sley_tensor view = {0};
    PyObject *object = source->object;
    if (source->call->failed)
        return view;
    const struct dl_exchange *table = exchange_of(Py_TYPE(object));
    if (table) {
        read_exchange(source, &view, table);
    } else if (Py_TYPE(object) == view_type) {
        view = view_tensor(object);
        call_keep(source->call, Py_NewRef(object));
    } else if (PyObject_CheckBuffer(object)) {
        read_buffer(source, &view);
    } else if (PyObject_HasAttrString(object, "__dlpack__")) {
        read_capsule(source, &view);
    } else {
        PyErr_Format(PyExc_TypeError, "%s must be an array with a buffer or __dlpack__, not %R",
                     source->name, Py_TYPE(object));
        source->call->failed = true;
    }
    return source->call->failed ? (sley_tensor){0} : view;
}

sley_tensor take_tensor(struct call *call, const char *name, sley_access access)
{
    return read_tensor(
        &(struct source){call, name, take_object(call), access != SLEY_ACCESS_READ, false});
}

const sley_tensor *take_optional(struct call *call, sley_tensor *storage, const char *name,
                                 sley_access access)
{
    if (take_none(call))
        return NULL;
    *storage = take_tensor(call, name, access);
    return storage;
}

sley_tensor *take_tensors(struct call *call, const char *name, sley_access access, int64_t *count)
{
    *count = 0;
    PyObject *object = take_object(call);
    if (!object || object == Py_None)
        return NULL;
    bool many = PyList_Check(object) || PyTuple_Check(object);
    PyObject *tuple = many ? PySequence_Tuple(object) : PyTuple_Pack(1, object);
    call->failed = !tuple;
    sley_tensor *views = tuple ? call_alloc(call, PyTuple_Size(tuple), sizeof *views) : NULL;
    for (; views && *count < PyTuple_Size(tuple); ++*count) {
        struct source source = {call, name, PyTuple_GetItem(tuple, *count),
                                access != SLEY_ACCESS_READ, false};
        views[*count] = source.object == Py_None ? (sley_tensor){0} : read_tensor(&source);
    }
    Py_XDECREF(tuple);
    return views;
}

struct span take_span(struct call *call, const char *name, sley_access access)
{
    sley_tensor view = read_tensor(
        &(struct source){call, name, take_object(call), access != SLEY_ACCESS_READ, true});
    int64_t count = 1;
    bool dense = true;
    for (int d = view.ndim - 1; d >= 0; count *= view.shape[d--])
        dense &= view.shape[d] == 1 || view.stride[d] == count;
    if (!dense && count != 0)
        call_refuse(call, "%s is not contiguous", name);
    if (view.memory != (call->stream ? call->stream->memory : SLEY_MEMORY_HOST))
        call_refuse(call, "%s is in %s memory, so %s", name,
                    view.memory == SLEY_MEMORY_HOST ? "host" : "GPU",
                    view.memory == SLEY_MEMORY_HOST ? "it cannot go on a CUDA stream"
                                                    : "it needs a CUDA stream");
    return (struct span){name, view.data, count, view.dtype};
}

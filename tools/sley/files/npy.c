/* A .npy file is a magic string, a version, the length of a header, that header, and the data.
 * The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "files/formats.h"

#include <ctype.h>
#include <string.h>

#define VERSION_AT 6
#define LENGTH_AT 8
#define MAX_HEADER_BYTES 1000000

struct cursor {
    const char *at, *end;
};

struct header {
    char descr[32];
    bool has_order, has_shape;
    bool fortran_order;
    sley_tensor view;
    int64_t elements;
};

static void skip_blanks(struct cursor *cursor)
{
    while (cursor->at < cursor->end && isspace((unsigned char)*cursor->at))
        cursor->at++;
}

static bool take(struct cursor *cursor, const char *token)
{
    skip_blanks(cursor);
    size_t length = strlen(token);
    if ((size_t)(cursor->end - cursor->at) < length || memcmp(cursor->at, token, length) != 0)
        return false;
    cursor->at += length;
    return true;
}

static bool take_string(struct cursor *cursor, char *text, size_t size)
{
    take(cursor, "u"); /* Python 2's prefix */
    if (!take(cursor, "'") && !take(cursor, "\""))
        return false;
    const char *close = memchr(cursor->at, cursor->at[-1], (size_t)(cursor->end - cursor->at));
    if (!close || (size_t)(close - cursor->at) >= size)
        return false;
    memcpy(text, cursor->at, (size_t)(close - cursor->at));
    text[close - cursor->at] = '\0';
    cursor->at = close + 1;
    return true;
}

/* A number too large for any shape reads as some such number. */
static bool take_length(struct cursor *cursor, int64_t *length)
{
    skip_blanks(cursor);
    const char *start = cursor->at;
    for (*length = 0; cursor->at < cursor->end && isdigit((unsigned char)*cursor->at); cursor->at++)
        *length = min64(*length * 10 + (*cursor->at - '0'), ARRAY_MAX_ELEMENTS + 1);
    if (cursor->at == start)
        return false;
    take(cursor, "L"); /* Python 2's suffix */
    return true;
}

/* Each of these returns what is wrong, or null. */

static const char *read_shape(struct cursor *cursor, struct header *header)
{
    const char *malformed = "has a shape that is not a tuple of whole numbers";
    if (!take(cursor, "("))
        return malformed;
    header->has_shape = true;
    header->elements = 1;
    for (bool more = true; !take(cursor, ")"); more = take(cursor, ",")) {
        int64_t length = 0;
        if (!more || !take_length(cursor, &length))
            return malformed;
        if (!view_extend(&header->view, length, &header->elements))
            return "has a shape beyond 2^48 elements";
    }
    return NULL;
}

static const char *read_entry(struct cursor *cursor, struct header *header)
{
    char key[16];
    if (!take_string(cursor, key, sizeof key) || !take(cursor, ":"))
        return "has a .npy header with a damaged key";
    if (strcmp(key, "shape") == 0 && !header->has_shape)
        return read_shape(cursor, header);
    if (strcmp(key, "fortran_order") == 0 && !header->has_order) {
        header->fortran_order = take(cursor, "True");
        header->has_order = header->fortran_order || take(cursor, "False");
        return header->has_order ? NULL : "has a fortran_order that is neither True nor False";
    }
    if (strcmp(key, "descr") != 0 || *header->descr)
        return "has a .npy header with an unknown or repeated key";
    if (take(cursor, "["))
        return "holds a structured array; save the field that you want by itself";
    return take_string(cursor, header->descr, sizeof header->descr) ? NULL : "has a damaged descr";
}

static const char *read_header(struct cursor *cursor, struct header *header)
{
    const char *malformed = "has a .npy header that is not a Python dictionary";
    if (!take(cursor, "{"))
        return malformed;
    for (bool more = true; !take(cursor, "}"); more = take(cursor, ",")) {
        const char *fault = more ? read_entry(cursor, header) : malformed;
        if (fault)
            return fault;
    }
    skip_blanks(cursor);
    if (cursor->at != cursor->end)
        return "is inconsistent: its .npy header is shorter than its stated length";
    if (!*header->descr || !header->has_order || !header->has_shape)
        return "has a .npy header that lacks descr, fortran_order or shape";
    if (strchr(header->descr, 'O'))
        return "holds Python objects as a pickle, which is never read; save an array of floats";
    return NULL;
}

/* NumPy has no code for bfloat16, and saves that of ml_dtypes as two raw bytes. */
static const struct {
    const char *code;
    const char *name;
    sley_dtype dtype;
} types[] = {
    {"f2", "float16", SLEY_F16},   {"f4", "float32", SLEY_F32}, {"f8", "float64", SLEY_F64},
    {"V2", "bfloat16", SLEY_BF16}, {"i1", .name = "int8"},      {"i2", .name = "int16"},
    {"i4", .name = "int32"},       {"i8", .name = "int64"},     {"u1", .name = "uint8"},
    {"u2", .name = "uint16"},      {"u4", .name = "uint32"},    {"u8", .name = "uint64"},
    {"b1", .name = "bool"},        {"c8", .name = "complex64"}, {"c16", .name = "complex128"},
    {"f16", .name = "longdouble"},
};

static void apply_type(struct array *array, const char *descr)
{
    array->swapped = *descr == (host_is_big_endian() ? '<' : '>');
    const char *code = descr + (strchr("<>|=", *descr) != NULL);
    for (size_t i = 0; i < COUNT(types); i++) {
        if (strcmp(types[i].code, code) == 0) {
            array->type = types[i].name;
            array->view.dtype = types[i].dtype;
        }
    }
}

static sley_status check_size(const struct array *array, int64_t elements, struct bytes data)
{
    size_t needed = (size_t)elements * sley_dtype_size(array->view.dtype);
    if (array->view.dtype == SLEY_DTYPE_NONE || needed == data.size)
        return SLEY_OK;
    if (data.size >= needed + VERSION_AT &&
        memcmp(data.data + needed, "\x93NUMPY", VERSION_AT) == 0)
        return sley_fail(SLEY_EINVAL, "holds several arrays in a row; save each to its own file");
    return sley_fail(SLEY_EINVAL, "is %s: %s of shape %s takes %zu bytes, and it has %zu",
                     needed > data.size ? "truncated" : "inconsistent", array->type,
                     view_shape(&array->view).text, needed, data.size);
}

sley_status npy_read(struct contents *contents, struct pool *pool, struct bytes file)
{
    int version = file.size > VERSION_AT ? (unsigned char)file.data[VERSION_AT] : 1;
    if (version < 1 || version > 3)
        return sley_fail(SLEY_EINVAL, "has .npy version %d; versions 1 to 3 are read", version);
    size_t start = LENGTH_AT + (version == 1 ? 2 : 4);
    size_t length = file.size < start ? 0 : little_endian(file.data + LENGTH_AT, start - LENGTH_AT);
    if (length > MAX_HEADER_BYTES)
        return sley_fail(SLEY_EINVAL, "claims a .npy header of %zu bytes; the limit is %d", length,
                         MAX_HEADER_BYTES);
    if (start + length > file.size)
        return sley_fail(SLEY_EINVAL, "is truncated: it ends inside its .npy header");

    struct cursor cursor = {file.data + start, file.data + start + length};
    struct header header = {0};
    const char *fault = read_header(&cursor, &header);
    if (fault)
        return sley_fail(SLEY_EINVAL, "%s", fault);

    struct array *array = pool_alloc(pool, 1, sizeof *array);
    const char *type = pool_printf(pool, "\"%s\"", header.descr);
    if (!array || !type)
        return SLEY_ENOMEM;
    *array = (struct array){.name = "", .type = type, .view = header.view};
    array->view.data = (char *)cursor.end;
    view_make_dense(&array->view, !header.fortran_order);
    apply_type(array, header.descr);
    *contents = (struct contents){.format = FORMAT_NPY, .arrays = {array, 1}};
    return check_size(array, header.elements,
                      (struct bytes){cursor.end, file.size - start - length});
}

/* A safetensors file is the length of a JSON header in 8 little-endian bytes, that header, and
 * little-endian data, which the tensors must cover exactly. */
#include "files/formats.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    int64_t bits;
    sley_dtype dtype;
} types[] = {
    {"F32", 32, SLEY_F32}, {"F16", 16, SLEY_F16},  {"BF16", 16, SLEY_BF16}, {"F64", 64, SLEY_F64},
    {"BOOL", .bits = 8},   {"U8", .bits = 8},      {"I8", .bits = 8},       {"U16", .bits = 16},
    {"I16", .bits = 16},   {"U32", .bits = 32},    {"I32", .bits = 32},     {"U64", .bits = 64},
    {"I64", .bits = 64},   {"F8_E4M3", .bits = 8}, {"F8_E5M2", .bits = 8},
};

/* Where a tensor lies in the data. */
struct extent {
    int64_t begin, end;
    const char *name;
};

static json_t *load_json(struct bytes text, const char *what)
{
    json_error_t error;
    json_t *json =
        json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!json)
        sley_fail(SLEY_EINVAL, "%s: %s, at byte %d of it", what, error.text, error.position);
    return json;
}

static int64_t whole_number(const json_t *json)
{
    return json_is_integer(json) ? json_integer_value(json) : -1;
}

static sley_status bad_tensor(const char *name, const char *fault)
{
    return sley_fail(SLEY_EINVAL, "is inconsistent: tensor \"%.200s\" %s", name, fault);
}

/* The size of a type that is not listed goes unchecked, so that a new one spoils no file. */
static sley_status apply_type(struct array *array, int64_t elements, int64_t bytes)
{
    for (size_t i = 0; i < COUNT(types); i++) {
        if (strcmp(types[i].name, array->type) != 0)
            continue;
        array->view.dtype = types[i].dtype;
        if (elements * types[i].bits / 8 != bytes)
            return sley_fail(SLEY_EINVAL,
                             "is inconsistent: tensor \"%.200s\" is %s of shape %s, which takes "
                             "%" PRId64 " bytes, but its data_offsets span %" PRId64,
                             array->name, array->type, view_shape(&array->view).text,
                             elements * types[i].bits / 8, bytes);
    }
    return SLEY_OK;
}

static sley_status read_tensor(struct array *array, struct extent *extent, struct pool *pool,
                               const char *name, const json_t *entry)
{
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    if (!type || !json_is_array(shape) || json_array_size(offsets) != 2)
        return bad_tensor(name, "lacks a dtype, a shape or a pair of data_offsets");

    *array = (struct array){pool_printf(pool, "%s", name), pool_printf(pool, "%.32s", type),
                            .swapped = host_is_big_endian()};
    if (!array->name || !array->type)
        return SLEY_ENOMEM;
    int64_t elements = 1;
    for (size_t d = 0; d < json_array_size(shape); d++) {
        if (!view_extend(&array->view, whole_number(json_array_get(shape, d)), &elements))
            return bad_tensor(name, "has a shape that is not whole numbers, or is beyond 2^48 "
                                    "elements");
    }
    view_make_dense(&array->view, true);

    *extent = (struct extent){whole_number(json_array_get(offsets, 0)),
                              whole_number(json_array_get(offsets, 1)), array->name};
    if (extent->begin < 0 || extent->end < extent->begin)
        return bad_tensor(name, "has data_offsets that are not whole numbers in rising order");
    return apply_type(array, elements, extent->end - extent->begin);
}

static int compare_extents(const void *left, const void *right)
{
    const struct extent *a = left;
    const struct extent *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static sley_status check_coverage(struct extent *extents, int64_t count, int64_t data_bytes)
{
    qsort(extents, (size_t)count, sizeof *extents, compare_extents);
    int64_t covered = 0;
    for (int64_t i = 0; i < count; covered = extents[i++].end) {
        if (extents[i].begin < covered)
            return sley_fail(SLEY_EINVAL,
                             "is inconsistent: tensors \"%.200s\" and \"%.200s\" overlap",
                             extents[i - 1].name, extents[i].name);
        if (extents[i].begin > covered)
            return bad_tensor(extents[i].name, "has data_offsets that leave a gap before it");
    }
    if (covered > data_bytes)
        return sley_fail(SLEY_EINVAL,
                         "is truncated: its tensors take %" PRId64 " bytes, and it has %" PRId64,
                         covered, data_bytes);
    if (covered < data_bytes)
        return sley_fail(SLEY_EINVAL, "is inconsistent: %" PRId64 " byte%s after its last tensor",
                         data_bytes - covered, plural(data_bytes - covered));
    return SLEY_OK;
}

static sley_status read_tensors(struct arrays *arrays, struct pool *pool, json_t *header,
                                struct bytes data)
{
    json_object_del(header, "__metadata__");
    int64_t count = (int64_t)json_object_size(header);
    struct array *items = pool_alloc(pool, count, sizeof *items);
    struct extent *extents = pool_alloc(pool, count, sizeof *extents);
    if (!items || !extents)
        return SLEY_ENOMEM;
    int64_t i = 0;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at), i++) {
        sley_status st = read_tensor(&items[i], &extents[i], pool, json_object_iter_key(at),
                                     json_object_iter_value(at));
        if (st != SLEY_OK)
            return st;
        items[i].view.data = (char *)data.data + min64(extents[i].begin, (int64_t)data.size);
    }
    *arrays = (struct arrays){items, count};
    return check_coverage(extents, count, (int64_t)data.size);
}

sley_status safetensors_read(struct contents *contents, struct pool *pool, struct bytes file)
{
    uint64_t length = little_endian(file.data, 8);
    if (length > MAX_JSON_BYTES)
        return sley_fail(SLEY_EINVAL, "claims a header of %" PRIu64 " bytes; the limit is %d",
                         length, MAX_JSON_BYTES);
    if (length > file.size - 8)
        return sley_fail(SLEY_EINVAL,
                         "is truncated: its header takes %" PRIu64 " bytes, and it has %zu", length,
                         file.size - 8);
    json_t *header = load_json((struct bytes){file.data + 8, length},
                               "has a safetensors header that is not valid JSON");
    if (!header)
        return SLEY_EINVAL;
    *contents = (struct contents){.format = FORMAT_SAFETENSORS};
    struct bytes data = {file.data + 8 + length, file.size - 8 - length};
    sley_status st = read_tensors(&contents->arrays, pool, header, data);
    json_decref(header);
    return st;
}

static bool stays_in_folder(const char *path)
{
    return *path && *path != '/' && strncmp(path, "../", 3) != 0 && !strstr(path, "/../");
}

static sley_status read_weight_map(struct contents *contents, struct pool *pool, json_t *map)
{
    if (!json_is_object(map))
        return sley_fail(SLEY_EINVAL, "is JSON, but not a safetensors index: it has no weight_map");
    int64_t count = (int64_t)json_object_size(map);
    struct array *items = pool_alloc(pool, count, sizeof *items);
    const char **shards = pool_alloc(pool, count, sizeof *shards);
    if (!items || !shards)
        return SLEY_ENOMEM;
    int64_t i = 0;
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at), i++) {
        const char *shard = json_string_value(json_object_iter_value(at));
        if (!shard || !stays_in_folder(shard))
            return bad_tensor(json_object_iter_key(at), "is not mapped to a file in its folder");
        items[i].name = pool_printf(pool, "%s", json_object_iter_key(at));
        shards[i] = pool_printf(pool, "%s", shard);
        if (!items[i].name || !shards[i])
            return SLEY_ENOMEM;
    }
    *contents = (struct contents){FORMAT_INDEX, {items, count}, shards};
    return SLEY_OK;
}

sley_status safetensors_read_index(struct contents *contents, struct pool *pool, struct bytes file)
{
    if (file.size > MAX_JSON_BYTES)
        return sley_fail(SLEY_EINVAL, "has %zu bytes of JSON; the limit for an index is %d",
                         file.size, MAX_JSON_BYTES);
    json_t *index = load_json(file, "is truncated or invalid JSON");
    if (!index)
        return SLEY_EINVAL;
    sley_status st = read_weight_map(contents, pool, json_object_get(index, "weight_map"));
    json_decref(index);
    return st;
}

sley_status safetensors_header(struct bytes *header, struct pool *pool, const char *name,
                               const sley_tensor *view)
{
    size_t type = 0;
    while (types[type].dtype != view->dtype)
        type++;
    json_t *shape = json_array();
    for (int d = 0; d < view->ndim; d++)
        json_array_append_new(shape, json_integer(view->shape[d]));
    json_int_t bytes = view_count(view, view->ndim) * types[type].bits / 8;
    json_t *json = json_pack("{s:{s:s,s:o,s:[i,I]}}", name, "dtype", types[type].name, "shape",
                             shape, "data_offsets", 0, bytes);
    size_t length = json_dumpb(json, NULL, 0, JSON_COMPACT);
    size_t padded = (length + 7) / 8 * 8; /* so that the data is aligned */
    char *text = length ? pool_alloc(pool, (int64_t)padded + 8, 1) : NULL;
    if (text) {
        for (int i = 0; i < 8; i++)
            text[i] = (char)((uint64_t)padded >> 8 * i);
        memset(text + 8, ' ', padded);
        json_dumpb(json, text + 8, length, JSON_COMPACT);
        *header = (struct bytes){text, padded + 8};
    }
    json_decref(json);
    return text ? SLEY_OK : sley_fail(SLEY_ENOMEM, "out of memory");
}

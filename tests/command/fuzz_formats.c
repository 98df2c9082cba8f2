#include "fuzz_formats.h"

#include "files/formats.h"
#include "files/names.h"

#include <stdio.h>
#include <stdlib.h>

static void require(bool promise, const char *what)
{
    if (promise)
        return;
    fprintf(stderr, "broken promise: %s\n", what);
    abort();
}

static void use_array(struct pool *pool, const struct array *array, struct bytes file)
{
    const sley_tensor *view = &array->view;
    if (view->dtype == SLEY_DTYPE_NONE || view->ndim == 0 || view->ndim > SLEY_MAX_DIMS)
        return;
    int64_t count = view_count(view, view->ndim);
    int64_t offset = (const char *)view->data - file.data;
    int64_t bytes = count * (int64_t)sley_dtype_size(view->dtype);
    require(count >= 0 && offset >= 0 && offset + bytes <= (int64_t)file.size,
            "a tensor lies inside its file");
    void *copy = pool_alloc(pool, count, sizeof(float));
    require(copy && array_copy(copy, SLEY_F32, array) == SLEY_OK, "a tensor can be converted");
}

static void use_contents(struct pool *pool, const struct contents *contents, struct bytes file)
{
    static const char *const patterns[] = {NULL, "*", "layers.*.weight"};
    const struct arrays *arrays = &contents->arrays;
    int64_t *picked = pool_alloc(pool, arrays->count, sizeof *picked);
    for (size_t i = 0; picked && i < COUNT(patterns); i++)
        require(names_pick(picked, arrays, patterns[i]) <= arrays->count,
                "no name is picked twice");
    for (int64_t i = 0; i < arrays->count; i++) {
        if (contents->format == FORMAT_INDEX)
            require(contents->shards[i][0] != '/', "a shard's path is relative");
        else
            use_array(pool, &arrays->items[i], file);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pool pool = {0};
    struct bytes file = {(const char *)data, size};
    struct contents contents;
    sley_fail(SLEY_OK, "%s", "");
    if (contents_read(&contents, &pool, file) == SLEY_OK)
        use_contents(&pool, &contents, file);
    else
        require(*sley_last_error() != '\0', "a refusal has a message");
    pool_release(&pool);
    return 0;
}

#include "onesided/copy.h"

#include "base/util.h"

/* Keep the axes in the order of their steps in the destination, so that stores go forwards. */
static void insert_axis(struct sley_copy *copy, struct sley_axis axis)
{
    if (axis.dst_step < 0) {
        copy->dst += (axis.count - 1) * axis.dst_step;
        copy->src += (axis.count - 1) * axis.src_step;
        axis = (struct sley_axis){axis.count, -axis.dst_step, -axis.src_step};
    }
    int place = copy->ndim++;
    for (; place > 0 && copy->axes[place - 1].dst_step > axis.dst_step; place--)
        copy->axes[place] = copy->axes[place - 1];
    copy->axes[place] = axis;
}

static bool continues(struct sley_axis outer, struct sley_axis inner)
{
    return outer.dst_step == inner.count * inner.dst_step &&
           outer.src_step == inner.count * inner.src_step;
}

static void merge_axes(struct sley_copy *copy)
{
    int kept = 0;
    for (int d = 0; d < copy->ndim; d++) {
        struct sley_axis axis = copy->axes[d];
        if (kept == 0 && continues(axis, (struct sley_axis){copy->run, 1, 1}))
            copy->run *= axis.count;
        else if (kept > 0 && continues(axis, copy->axes[kept - 1]))
            copy->axes[kept - 1].count *= axis.count;
        else
            copy->axes[kept++] = axis;
    }
    copy->ndim = kept;
}

void sley_copy_describe(struct sley_copy *copy, const sley_tensor *dst, const sley_tensor *src)
{
    int64_t size = (int64_t)sley_dtype_size(dst->dtype);
    sley_copy_describe_run(copy, dst->data, src->data, size);
    for (int d = 0; d < dst->ndim; d++)
        copy->bytes *= dst->shape[d];
    for (int d = dst->ndim - 1; d >= 0 && copy->bytes > 0; d--) {
        if (dst->shape[d] > 1)
            insert_axis(copy, (struct sley_axis){dst->shape[d], dst->stride[d] * size,
                                                 src->stride[d] * size});
    }
    merge_axes(copy);
}

struct sley_rows sley_copy_rows_at(const struct sley_copy *copy, int64_t from, int64_t to)
{
    if (copy->ndim == 0)
        return (struct sley_rows){copy->dst + from, copy->src + from, to - from, {.count = 1}};

    int64_t within = from % copy->run;
    int64_t row = from / copy->run;
    struct sley_rows rows = {copy->dst + within, copy->src + within, copy->run, copy->axes[0]};
    if (within > 0 || to - from < copy->run) {
        rows.run = sley_min(copy->run - within, to - from);
        rows.axis.count = 1;
    } else {
        rows.axis.count =
            sley_min(rows.axis.count - row % rows.axis.count, (to - from) / copy->run);
    }
    for (const struct sley_axis *axis = copy->axes; row > 0; row /= axis->count, axis++) {
        rows.dst += row % axis->count * axis->dst_step;
        rows.src += row % axis->count * axis->src_step;
    }
    return rows;
}

void sley_copy_run(const struct sley_copy *copy)
{
    for (int64_t done = 0; done < copy->bytes;) {
        struct sley_rows rows = sley_copy_rows_at(copy, done, copy->bytes);
        sley_rows_copy(&rows, copy->bytes);
        done += sley_rows_bytes(&rows);
    }
}

bool sley_copy_stays(const struct sley_copy *copy)
{
    bool same = copy->dst == copy->src;
    for (int d = 0; d < copy->ndim; d++)
        same = same && copy->axes[d].dst_step == copy->axes[d].src_step;
    return same;
}

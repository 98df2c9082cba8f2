#include "transport/exposure.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/util.h"

#include <stdlib.h>

#define MAX_STAGING_REGIONS 32
#define MAX_OFFSET (INT64_C(1) << 60)

struct sley_exposed {
    struct sley_exposed *next;
    int64_t offset, bytes;
    char *address;
    void *mapping;   /* of staging; otherwise the memory is the owner's */
    bool reserved[]; /* of staging, for each SLEY_SEGMENT_UNIT */
};

static sley_status add(struct sley_exposure *exposure, const struct sley_exposed *given)
{
    int64_t units = given->mapping ? sley_div_up(given->bytes, SLEY_SEGMENT_UNIT) : 0;
    struct sley_exposed *range = sley_alloc(sizeof *range + units, "an exposed range");
    if (!range)
        return SLEY_ENOMEM;
    *range = *given;
    range->next = exposure->ranges;
    exposure->ranges = range;
    return SLEY_OK;
}

sley_status sley_exposure_add(struct sley_exposure *exposure, int64_t offset, void *address,
                              int64_t bytes)
{
    return add(exposure, &(struct sley_exposed){NULL, offset, bytes, address, NULL});
}

static struct sley_exposed **link_of(struct sley_exposure *exposure, int64_t offset)
{
    struct sley_exposed **link = &exposure->ranges;
    while (*link && (*link)->offset != offset)
        link = &(*link)->next;
    return link;
}

void sley_exposure_remove(struct sley_exposure *exposure, int64_t offset)
{
    struct sley_exposed **link = link_of(exposure, offset);
    struct sley_exposed *range = *link;
    if (!range)
        return;
    *link = range->next;
    if (range->mapping)
        sley_segment_unmap(exposure->segment, range->mapping);
    free(range);
}

void sley_exposure_clear(struct sley_exposure *exposure)
{
    while (exposure->ranges)
        sley_exposure_remove(exposure, exposure->ranges->offset);
}

static bool may_be_staging(const struct sley_exposure *exposure, int64_t offset, int64_t bytes)
{
    if (exposure->staging_count == MAX_STAGING_REGIONS || offset < exposure->staging_offset ||
        offset > MAX_OFFSET || bytes <= 0 || bytes > MAX_OFFSET)
        return false;
    for (const struct sley_exposed *range = exposure->ranges; range; range = range->next) {
        if (offset < range->offset + range->bytes && range->offset < offset + bytes)
            return false;
    }
    return true;
}

static struct sley_exposed *map_staging(struct sley_exposure *exposure, int64_t offset,
                                        int64_t bytes)
{
    int64_t start = offset - offset % SLEY_SEGMENT_UNIT;
    void *mapping = NULL;
    if (sley_segment_map(exposure->segment, &mapping, start,
                         sley_round_up(offset + bytes - start, SLEY_SEGMENT_UNIT)) != SLEY_OK)
        return NULL;
    struct sley_exposed range = {NULL, offset, bytes, (char *)mapping + (offset - start), mapping};
    if (add(exposure, &range) != SLEY_OK) {
        sley_segment_unmap(exposure->segment, mapping);
        return NULL;
    }
    exposure->staging_count++;
    return exposure->ranges;
}

/* Staging is sized for the largest messages, so its memory is spent only as it is reached. */
static bool reserve(struct sley_exposure *exposure, struct sley_exposed *range, int64_t from,
                    int64_t to)
{
    for (int64_t at = from - from % SLEY_SEGMENT_UNIT; at < to; at += SLEY_SEGMENT_UNIT) {
        bool *reserved = &range->reserved[at / SLEY_SEGMENT_UNIT];
        if (*reserved)
            continue;
        struct sley_error callers = *sley_error_last();
        *reserved = sley_segment_reserve(exposure->segment, range->offset + at,
                                         sley_min(SLEY_SEGMENT_UNIT, range->bytes - at)) == SLEY_OK;
        sley_error_raise(&callers);
        if (!*reserved)
            return false;
    }
    return true;
}

void *sley_exposure_find(struct sley_exposure *exposure, struct sley_target target, size_t bytes)
{
    struct sley_exposed *range = *link_of(exposure, target.copy_offset);
    if (!range && may_be_staging(exposure, target.copy_offset, target.staging_bytes)) {
        struct sley_error callers = *sley_error_last();
        range = map_staging(exposure, target.copy_offset, target.staging_bytes);
        sley_error_raise(&callers);
    }
    if (!range || target.offset < 0 || target.offset > range->bytes ||
        bytes > (size_t)(range->bytes - target.offset))
        return NULL;
    if (range->mapping && !reserve(exposure, range, target.offset, target.offset + (int64_t)bytes))
        return NULL;
    return range->address + target.offset;
}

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
    void *mapping; /* of staging; otherwise the memory is the owner's */
};

sley_status sley_exposure_add(struct sley_exposure *exposure, int64_t offset, void *address,
                              int64_t bytes)
{
    struct sley_exposed *range = sley_alloc(sizeof *range, "an exposed range");
    if (!range)
        return SLEY_ENOMEM;
    *range = (struct sley_exposed){exposure->ranges, offset, bytes, address, NULL};
    exposure->ranges = range;
    return SLEY_OK;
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
    if (sley_segment_reserve(exposure->segment, offset, bytes) != SLEY_OK ||
        sley_exposure_add(exposure, offset, (char *)mapping + (offset - start), bytes) != SLEY_OK) {
        sley_segment_unmap(exposure->segment, mapping);
        return NULL;
    }
    exposure->staging_count++;
    exposure->ranges->mapping = mapping;
    return exposure->ranges;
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
    return range->address + target.offset;
}

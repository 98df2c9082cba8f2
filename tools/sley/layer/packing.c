#include "layer/packing.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK_MULTIPLE 32

struct flag packing_weights_flag(int *choice)
{
    return (struct flag){"--weights", PACKING_CHOICES, "Their format (default: the library's)",
                         .choice = choice};
}

struct flag packing_block_flag(const char **text)
{
    return (struct flag){"--block", "ROWS|channel",
                         "Rows of K with one scale (default: channel for int8, 128 for int4)",
                         .text = text};
}

static int64_t read_block(const char *text)
{
    if (strcmp(text, "channel") == 0)
        return SLEY_PER_CHANNEL;
    char *end = NULL;
    int64_t rows = strtoll(text, &end, 10);
    if (*end || rows <= 0 || rows % BLOCK_MULTIPLE != 0)
        cli_misuse("--block takes a multiple of %d, or \"channel\", not \"%s\"", BLOCK_MULTIPLE,
                   text);
    return rows;
}

struct packing packing_of(int choice, const char *block)
{
    struct packing packing = {.format = choice ? choice - 1 : SLEY_WEIGHTS_AUTO};
    if (block && packing_x_error(&packing) == 0)
        cli_misuse("--block is only for --weights int8 or int4");
    packing.block = block ? read_block(block) : 0;
    return packing;
}

const char *packing_name(sley_weights_format format)
{
    return (const char *const[]){"packed", "plain", "lossless", "int8", "int4"}[format];
}

sley_weights_options packing_options(const struct packing *packing)
{
    return (sley_weights_options){
        .size = sizeof(sley_weights_options), .format = packing->format, .block = packing->block};
}

/* One step of the integers that x becomes, which have twice the bits of the weights. */
double packing_x_error(const struct packing *packing)
{
    if (packing->format == SLEY_WEIGHTS_INT4)
        return 1.0 / INT8_MAX;
    return packing->format == SLEY_WEIGHTS_INT8 ? 1.0 / INT16_MAX : 0;
}

sley_status packing_round(const sley_tensor *dst, const sley_tensor *weight,
                          const struct packing *packing)
{
    const sley_weights_options options = packing_options(packing);
    sley_weights *packed = NULL;
    sley_status st = sley_weights_pack(&packed, weight, 1, &options);
    if (st == SLEY_OK)
        st = sley_weights_unpack(packed, dst, 0);
    sley_weights_destroy(packed);
    return st;
}

#include "transport/ucx/letter.h"

#include <stdlib.h>
#include <string.h>

#define MAX_STOCK_BYTES ((size_t)16 << 20)

static size_t capacity(int size_class)
{
    return (size_t)128 << size_class;
}

struct sley_ucx_letter *sley_ucx_write_letter(struct sley_ucx_stock *stock, const void *header,
                                              size_t header_bytes, const void *payload,
                                              size_t bytes, bool lent)
{
    int size_class = 0;
    while (!lent && capacity(size_class) < bytes)
        if (++size_class == SLEY_UCX_SIZE_CLASSES)
            return NULL;

    struct sley_ucx_letter *letter = stock->spare[size_class];
    if (letter != NULL) {
        stock->spare[size_class] = letter->next;
        stock->bytes -= capacity(size_class);
    } else {
        letter = malloc(sizeof *letter + capacity(size_class));
        if (letter == NULL)
            return NULL;
    }
    *letter = (struct sley_ucx_letter){
        .size_class = size_class, .header_bytes = header_bytes, .bytes = bytes};
    memcpy(&letter->header, header, header_bytes);
    letter->data = lent ? payload : letter->payload;
    if (!lent && bytes > 0)
        memcpy(letter->payload, payload, bytes);
    return letter;
}

void sley_ucx_recycle(struct sley_ucx_stock *stock, struct sley_ucx_letter *letter)
{
    if (stock->bytes + capacity(letter->size_class) > MAX_STOCK_BYTES) {
        free(letter);
        return;
    }
    stock->bytes += capacity(letter->size_class);
    letter->next = stock->spare[letter->size_class];
    stock->spare[letter->size_class] = letter;
}

void sley_ucx_free_letters(struct sley_ucx_letter *first)
{
    while (first != NULL) {
        struct sley_ucx_letter *next = first->next;
        free(first);
        first = next;
    }
}

void sley_ucx_empty_stock(struct sley_ucx_stock *stock)
{
    for (int size_class = 0; size_class < SLEY_UCX_SIZE_CLASSES; size_class++)
        sley_ucx_free_letters(stock->spare[size_class]);
    *stock = (struct sley_ucx_stock){0};
}

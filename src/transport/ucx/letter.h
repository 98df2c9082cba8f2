/* A message that has to be kept: one that UCX has yet to send, or that arrived before its turn. */
#ifndef SLEY_TRANSPORT_UCX_LETTER_H
#define SLEY_TRANSPORT_UCX_LETTER_H

#include <sley/net.h>

/* UCX promises no order among active messages, so each header begins with its place in its link. */
struct sley_ucx_place {
    uint64_t link; /* random */
    uint64_t number;
};

struct sley_ucx_header {
    struct sley_ucx_place place;
    unsigned char bytes[SLEY_NET_MAX_HEADER];
};

struct sley_ucx_letter {
    struct sley_ucx_letter *next;
    sley_net_link *link; /* of a letter that is being sent */
    bool ended;          /* UCX has finished with it */
    int size_class;
    size_t header_bytes; /* with the place */
    const void *data;    /* `payload`, or memory that was lent */
    size_t bytes;
    struct sley_ucx_header header;
    unsigned char payload[];
};

enum {
    SLEY_UCX_SIZE_CLASSES = 16
};

/* Letters to use again, so that steady traffic allocates nothing. Zero is an empty stock. */
struct sley_ucx_stock {
    struct sley_ucx_letter *spare[SLEY_UCX_SIZE_CLASSES];
    size_t bytes;
};

/* A letter with copies of the header and, unless it is lent, the payload. Null if memory has run
 * out. */
struct sley_ucx_letter *sley_ucx_write_letter(struct sley_ucx_stock *stock, const void *header,
                                              size_t header_bytes, const void *payload,
                                              size_t bytes, bool lent);
void sley_ucx_recycle(struct sley_ucx_stock *stock, struct sley_ucx_letter *letter);

void sley_ucx_free_letters(struct sley_ucx_letter *first);
void sley_ucx_empty_stock(struct sley_ucx_stock *stock);

#endif

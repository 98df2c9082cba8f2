#include "transport/ucx/inbox.h"

#include <stdlib.h>
#include <string.h>

/* The receiving end of a link. */
struct sley_ucx_sender {
    struct sley_ucx_sender *next;
    struct sley_ucx_place due;
    struct sley_ucx_letter *early, *latest; /* in ascending order */
};

static struct sley_ucx_sender *find_sender(struct sley_ucx_inbox *inbox, uint64_t link)
{
    struct sley_ucx_sender **at = &inbox->senders[link % SLEY_UCX_BUCKETS];
    while (*at != NULL && (*at)->due.link != link)
        at = &(*at)->next;
    if (*at == NULL && (*at = calloc(1, sizeof **at)) != NULL)
        (*at)->due.link = link;
    return *at;
}

static void keep(struct sley_ucx_sender *sender, struct sley_ucx_letter *letter)
{
    uint64_t number = letter->header.place.number;
    bool last = sender->early != NULL && sender->latest->header.place.number < number;
    struct sley_ucx_letter **at = last ? &sender->latest->next : &sender->early;
    while (*at != NULL && (*at)->header.place.number < number)
        at = &(*at)->next;
    letter->next = *at;
    *at = letter;
    if (letter->next == NULL)
        sender->latest = letter;
}

static void deliver(struct sley_ucx_inbox *inbox, struct sley_ucx_sender *sender,
                    const void *header, size_t header_bytes, const void *payload, size_t bytes)
{
    sender->due.number++;
    inbox->host->received((const char *)header + sizeof sender->due,
                          header_bytes - sizeof sender->due, payload, bytes);
}

void sley_ucx_accept(struct sley_ucx_inbox *inbox, const void *header, size_t header_bytes,
                     const void *payload, size_t bytes)
{
    struct sley_ucx_place place;
    if (header_bytes < sizeof place || header_bytes > sizeof(struct sley_ucx_header))
        return;
    memcpy(&place, header, sizeof place);
    struct sley_ucx_sender *sender = find_sender(inbox, place.link);
    if (sender == NULL || place.number < sender->due.number)
        return;

    if (place.number > sender->due.number) {
        struct sley_ucx_letter *letter =
            sley_ucx_write_letter(inbox->stock, header, header_bytes, payload, bytes, false);
        if (letter != NULL)
            keep(sender, letter);
        return;
    }
    deliver(inbox, sender, header, header_bytes, payload, bytes);
    while (sender->early != NULL && sender->early->header.place.number == sender->due.number) {
        struct sley_ucx_letter *due = sender->early;
        sender->early = due->next;
        deliver(inbox, sender, &due->header, due->header_bytes, due->payload, due->bytes);
        sley_ucx_recycle(inbox->stock, due);
    }
}

void sley_ucx_empty_inbox(struct sley_ucx_inbox *inbox)
{
    for (int bucket = 0; bucket < SLEY_UCX_BUCKETS; bucket++) {
        while (inbox->senders[bucket] != NULL) {
            struct sley_ucx_sender *sender = inbox->senders[bucket];
            inbox->senders[bucket] = sender->next;
            sley_ucx_free_letters(sender->early);
            free(sender);
        }
    }
}

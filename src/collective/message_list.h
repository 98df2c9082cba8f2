/* A send or receive, and the queues in which they wait. */
#ifndef SLEY_COLLECTIVE_MESSAGE_LIST_H
#define SLEY_COLLECTIVE_MESSAGE_LIST_H

#include <sley/tensor.h>

#define SLEY_ANY_PEER (-1)

struct sley_message {
    bool sends;
    char *data;
    int64_t bytes;
    sley_dtype dtype;
    int peer, tag;
    int *sender;
    size_t *unfinished; /* its owner's count, which falls by one when it ends */

    /* The engine's. */
    struct sley_message *next;
    size_t position; /* among those under way */
    uint64_t letter; /* the number of the one that opened it */
    int64_t done;
};

struct sley_message_list {
    struct sley_message *first, *last;
};

static inline void sley_list_append(struct sley_message_list *list, struct sley_message *message)
{
    message->next = NULL;
    *(list->first ? &list->last->next : &list->first) = message;
    list->last = message;
}

/* A message in a list, or none. */
struct sley_found {
    struct sley_message_list *list;
    struct sley_message *before, *message;
};

static inline struct sley_found sley_list_first(struct sley_message_list *list)
{
    return (struct sley_found){list, NULL, list->first};
}

static inline struct sley_found sley_list_after(struct sley_found found)
{
    return (struct sley_found){found.list, found.message, found.message->next};
}

static inline struct sley_message *sley_list_take(struct sley_found found)
{
    *(found.before ? &found.before->next : &found.list->first) = found.message->next;
    if (found.list->last == found.message)
        found.list->last = found.before;
    return found.message;
}

#endif

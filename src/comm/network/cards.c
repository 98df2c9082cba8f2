#include "comm/network/cards.h"

#include <string.h>

struct field {
    size_t offset, bytes;
};

#define FIELD(type, member)                                                                        \
    {                                                                                              \
        offsetof(struct type, member), sizeof((struct type *)0)->member                            \
    }

/* A card is the rank's number, these, and then the used part of its address. */
static const struct field member_fields[] = {
    FIELD(sley_member, pid),
    FIELD(sley_member, threads),
    FIELD(sley_member, cpus),
    FIELD(sley_member, place),
    FIELD(sley_member, buffers),
    FIELD(sley_member, parent_rank),
    FIELD(sley_member, pretend_host),
    FIELD(sley_member, network.machine),
    FIELD(sley_member, network.hostname),
    FIELD(sley_member, network.ip),
    FIELD(sley_member, network.address.id),
    FIELD(sley_member, network.address.bytes),
};

/* These follow the card of rank 0. */
static const struct field control_fields[] = {
    FIELD(sley_control, name),
    FIELD(sley_control, parent_hash),
    FIELD(sley_control, tuning),
};

static bool write_fields(struct sley_bytes *cards, const void *from, const struct field *fields,
                         size_t count)
{
    size_t i = 0;
    while (i < count &&
           sley_bytes_append(cards, (const char *)from + fields[i].offset, fields[i].bytes))
        i++;
    return i == count;
}

static bool write_card(struct sley_bytes *cards, const struct sley_control *control, uint32_t rank)
{
    const struct sley_member *member = &control->members[rank];
    const struct sley_node_address *address = &member->network.address;
    return sley_bytes_append(cards, &rank, sizeof rank) &&
           write_fields(cards, member, member_fields, SLEY_COUNT(member_fields)) &&
           sley_bytes_append(cards, address->data, address->bytes) &&
           (rank > 0 || write_fields(cards, control, control_fields, SLEY_COUNT(control_fields)));
}

sley_status sley_cards_write(struct sley_bytes *cards, const struct sley_control *control)
{
    for (uint32_t r = 0; r < control->size; r++) {
        if (!control->members[r].network.is_mirror && !write_card(cards, control, r))
            return sley_fail(SLEY_ENOMEM, "out of memory during start-up");
    }
    return SLEY_OK;
}

struct reader {
    const char *at;
    size_t left;
};

/* A null `to` skips the bytes. */
static bool take(struct reader *reader, void *to, size_t bytes)
{
    if (bytes > reader->left)
        return false;
    if (to)
        memcpy(to, reader->at, bytes);
    reader->at += bytes;
    reader->left -= bytes;
    return true;
}

static bool read_fields(struct reader *reader, void *to, const struct field *fields, size_t count)
{
    size_t i = 0;
    while (i < count && take(reader, to ? (char *)to + fields[i].offset : NULL, fields[i].bytes))
        i++;
    return i == count;
}

/* This host's own cards come back too, and are skipped. */
static bool read_card(struct sley_control *control, struct reader *reader)
{
    uint32_t rank = 0;
    if (!take(reader, &rank, sizeof rank) || rank >= control->size)
        return false;
    struct sley_member *member = &control->members[rank];
    struct sley_node_address *address = &member->network.address;
    bool wanted = member->network.is_mirror;
    if (!read_fields(reader, wanted ? member : NULL, member_fields, SLEY_COUNT(member_fields)) ||
        address->bytes > sizeof address->data ||
        !take(reader, wanted ? address->data : NULL, address->bytes) ||
        (rank == 0 &&
         !read_fields(reader, wanted ? control : NULL, control_fields, SLEY_COUNT(control_fields))))
        return false;
    if (wanted)
        atomic_store(&member->state, SLEY_MEMBER_PRESENT);
    return true;
}

sley_status sley_cards_read(struct sley_control *control, const struct sley_bytes *cards)
{
    struct reader reader = {cards->data, cards->length};
    uint32_t count = 0;
    while (reader.left > 0 && read_card(control, &reader))
        count++;
    if (reader.left == 0 && count == control->size)
        return SLEY_OK;
    return sley_fail(SLEY_EMISMATCH, "the hosts' accounts of their ranks do not fit together: do "
                                     "they all run the same build of Sley?");
}

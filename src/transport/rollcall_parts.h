/* What the root's side of a roll call and the other hosts' side share. */
#ifndef SLEY_TRANSPORT_ROLLCALL_PARTS_H
#define SLEY_TRANSPORT_ROLLCALL_PARTS_H

#include "base/bytes.h"
#include "transport/rollcall.h"

enum sley_frame_kind {
    SLEY_FRAME_REPORT = SLEY_FRAME_GREETING + 1, /* to the root, whenever ranks have come */
    SLEY_FRAME_ROSTER,                           /* from the root, likewise */
    SLEY_FRAME_PLACEMENT,
    SLEY_FRAME_PIECE,
    SLEY_FRAME_GATHERED,
    SLEY_FRAME_ERROR /* either way */
};

/* Of a frame from one that has shown the token, or from the root. */
#define SLEY_FRAME_LIMIT (16 << 20)

/* Raise the error that a frame carries. */
sley_status sley_frame_raise(struct sley_frame frame);

/* This host's end of a connection. */
struct sley_ip sley_channel_ip(const struct sley_channel *channel);

sley_status sley_rollcall_serve(struct sley_rollcall *call);

#endif

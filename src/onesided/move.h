/* A strided get, put or add between this rank's memory and a peer's copy of a region. Every public
 * transfer is checked into one of these, and then carried out by the caller, a stream or the copy
 * engine. */
#ifndef SLEY_ONESIDED_MOVE_H
#define SLEY_ONESIDED_MOVE_H

#include "onesided/copy.h"
#include "onesided/window.h"

enum sley_move_kind {
    SLEY_MOVE_GET,
    SLEY_MOVE_PUT,
    SLEY_MOVE_ADD
};

struct sley_move {
    const struct sley_region *region;
    enum sley_move_kind kind;
    sley_dtype dtype;
    int peer;
    struct sley_copy copy; /* its remote side has addresses from sley_region_at() */
};

/* The bytes of the struct that are in use. Most moves fill one cache line of it. */
static inline size_t sley_move_size(const struct sley_move *move)
{
    return offsetof(struct sley_move, copy.axes) + move->copy.ndim * sizeof(struct sley_axis);
}

/* Refuse a view that is not in the window, or that is `written` and has elements which overlap. */
sley_status sley_move_check_remote(const sley_window *window, const sley_tensor *view,
                                   const char *name, bool written);
sley_status sley_move_check_local(const sley_tensor *view, const char *name, bool written);

/* Both of those, and that the views agree in type and shape. */
sley_status sley_move_check_views(const sley_window *window, enum sley_move_kind kind,
                                  const sley_tensor *dst, const sley_tensor *src);

/* A view of this rank's copy of the region, moved to the same place in `peer`'s. */
sley_tensor sley_move_remote_view(const struct sley_region *region, const sley_tensor *view,
                                  int peer);

/* Describe a move whose arguments are known to be good. */
void sley_move_describe(struct sley_move *move, const struct sley_region *region,
                        enum sley_move_kind kind, const sley_tensor *dst, const sley_tensor *src,
                        int peer);

/* The same for a caller's arguments, the window included, which it checks first. */
sley_status sley_move_check(struct sley_move *move, const sley_window *window,
                            enum sley_move_kind kind, const sley_tensor *dst,
                            const sley_tensor *src, int peer);

/* Carry out bytes [from, to) of a move, numbered as in its copy. An add cuts no element. */
sley_status sley_move_part(const struct sley_move *move, int64_t from, int64_t to);

static inline sley_status sley_move_run(const struct sley_move *move)
{
    return sley_move_part(move, 0, move->copy.bytes);
}

/* Check a caller's arguments and carry the move out, by the shortest way there is. */
sley_status sley_move_now(const sley_window *window, enum sley_move_kind kind,
                          const sley_tensor *dst, const sley_tensor *src, int peer);

#endif

/* Gets and puts that the caller or a stream carries out, and what orders them. */
#include "onesided/move.h"

#include <sley/transfer.h>

static sley_status run_move(sley_window *window, void *move)
{
    (void)window;
    return sley_move_run(move);
}

static sley_status enqueue(sley_window *window, enum sley_move_kind kind, const sley_tensor *dst,
                           const sley_tensor *src, int peer, sley_stream *stream)
{
    if (sley_stream_backend(stream) && kind != SLEY_MOVE_ADD)
        return sley_window_access(window, stream,
                                  (struct sley_access_request){.gets = kind == SLEY_MOVE_GET,
                                                               .puts = kind == SLEY_MOVE_PUT,
                                                               .dst = dst,
                                                               .src = src,
                                                               .peer = peer});
    struct sley_move move;
    sley_status st = sley_move_check(&move, window, kind, dst, src, peer);
    return st == SLEY_OK ? sley_window_enqueue(window, stream, run_move, &move, sizeof move) : st;
}

static inline sley_status transfer(sley_window *window, enum sley_move_kind kind,
                                   const sley_tensor *dst, const sley_tensor *src, int peer,
                                   sley_stream *stream)
{
    return stream ? enqueue(window, kind, dst, src, peer, stream)
                  : sley_move_now(window, kind, dst, src, peer);
}

sley_status sley_get(sley_window *window, const sley_tensor *dst, const sley_tensor *src, int peer,
                     sley_stream *stream)
{
    return transfer(window, SLEY_MOVE_GET, dst, src, peer, stream);
}

sley_status sley_put(sley_window *window, const sley_tensor *dst, const sley_tensor *src, int peer,
                     sley_stream *stream)
{
    return transfer(window, SLEY_MOVE_PUT, dst, src, peer, stream);
}

sley_status sley_put_add(sley_window *window, const sley_tensor *dst, const sley_tensor *src,
                         int peer, sley_stream *stream)
{
    return transfer(window, SLEY_MOVE_ADD, dst, src, peer, stream);
}

static sley_status run_fence(sley_window *window, void *unused)
{
    (void)unused;
    return sley_region_fence(&window->region);
}

sley_status sley_fence(sley_window *window, sley_stream *stream)
{
    if (sley_stream_backend(stream))
        return sley_window_access(window, stream, (struct sley_access_request){0});
    sley_status st = sley_window_check(window);
    return st == SLEY_OK ? sley_window_submit(window, stream, run_fence, NULL, 0) : st;
}

static sley_status run_flush(sley_window *window, void *unused)
{
    (void)unused;
    return sley_region_flush(&window->region);
}

sley_status sley_flush(sley_window *window, sley_stream *stream)
{
    if (sley_stream_backend(stream))
        return sley_window_access(window, stream, (struct sley_access_request){0});
    sley_status st = sley_window_check(window);
    return st == SLEY_OK ? sley_window_submit(window, stream, run_flush, NULL, 0) : st;
}

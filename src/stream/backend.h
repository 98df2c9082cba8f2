/* A device back end, as the layers below it see it: a table that each family of calls turns to once
 * its arguments are checked. Its streams and its communicators carry the table. */
#ifndef SLEY_STREAM_BACKEND_H
#define SLEY_STREAM_BACKEND_H

#include <sley/comm.h>
#include <sley/gmm.h>
#include <sley/window.h>

struct sley_access_request;
struct sley_allreduce;
struct sley_call;
struct sley_flow;
struct sley_message;

struct sley_backend {
    sley_status (*wait)(sley_stream *stream, int64_t timeout_us);
    sley_status (*test)(sley_stream *stream);

    /* Wait for the work that the rank has put on the back end's streams, which was its last. */
    sley_status (*finalize)(sley_comm *comm);

    /* Refuse an address in the device's memory that a call on the host was given. */
    sley_status (*check_host)(uintptr_t address, const char *name);

    /* Each takes the operation's turn, or refuses it. A flow with its lists takes `bytes`. */
    sley_status (*allreduce)(sley_comm *comm, sley_stream *stream, struct sley_allreduce *job);
    sley_status (*flow)(sley_comm *comm, sley_stream *stream, struct sley_flow *flow, size_t bytes);
    sley_status (*barrier)(sley_comm *comm, sley_stream *stream, int64_t timeout_us);
    sley_status (*message)(sley_comm *comm, sley_stream *stream, struct sley_message *message);

    /* These take unchecked views of its memory. */
    sley_status (*plan)(sley_gmm_plan **plan, sley_comm *comm, const sley_gmm_desc *desc);
    sley_status (*gmm)(sley_gmm_plan *plan, const sley_gmm_args *args, sley_stream *stream);

    /* Give a window its memory. Closing frees it by agreement; else it goes with the rank. */
    sley_status (*open_window)(const struct sley_call *call, sley_window *window, size_t bytes);
    sley_status (*close_window)(const struct sley_call *call, sley_window *window);
    sley_status (*access)(sley_window *window, sley_stream *stream,
                          const struct sley_access_request *request);
};

/* Every stream starts with a pointer to its back end, which is null on the host. */
static inline const struct sley_backend *sley_stream_backend(const sley_stream *stream)
{
    return stream ? *(const struct sley_backend *const *)(const void *)stream : NULL;
}

#endif

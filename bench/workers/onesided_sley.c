#include "onesided.h"
#include "sley_main.h"

struct handles {
    sley_window *window;
    sley_tensor local, remote;
};

void window_open(struct transfer *transfer)
{
    struct handles *h = transfer->library = worker_alloc(sizeof *h);
    must(sley_window_create(&h->window, world, sizeof(float) * transfer->rows * transfer->pitch,
                            NULL));
    transfer->own = sley_window_data(h->window, worker_rank());
    h->local = sley_matrix(transfer->local, SLEY_F32, transfer->rows, transfer->cols);
    h->remote = sley_matrix(transfer->own, SLEY_F32, transfer->rows, transfer->cols);
    h->remote.stride[0] = transfer->pitch;
}

void window_close(struct transfer *transfer)
{
    const struct handles *h = transfer->library;
    must(sley_window_destroy(h->window));
}

void window_sync(const struct transfer *transfer)
{
    (void)transfer;
    must(sley_barrier(world, 0, NULL));
}

void window_get(const struct transfer *transfer)
{
    const struct handles *h = transfer->library;
    must(sley_get(h->window, &h->local, &h->remote, 1, NULL));
}

void window_put(const struct transfer *transfer)
{
    const struct handles *h = transfer->library;
    must(sley_put(h->window, &h->remote, &h->local, 1, NULL));
    must(sley_flush(h->window, NULL));
}

void window_add(const struct transfer *transfer)
{
    const struct handles *h = transfer->library;
    must(sley_put_add(h->window, &h->remote, &h->local, 1, NULL));
    must(sley_flush(h->window, NULL));
}

void window_signal(const struct transfer *transfer, int peer, int64_t value)
{
    const struct handles *h = transfer->library;
    must(sley_signal(h->window, (int64_t *)transfer->own, SLEY_SIGNAL_SET, value, peer, NULL));
}

void window_await(const struct transfer *transfer, int peer, int64_t value)
{
    const struct handles *h = transfer->library;
    must(sley_signal_wait(h->window, (int64_t *)transfer->own, SLEY_EQ, value, peer, 0, NULL));
}

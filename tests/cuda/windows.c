/* Device windows, from the host and from a user's kernel. */
#include "cuda/harness.h"
#include "cuda/user_kernels.h"

#include <string.h>

static sley_window *window_on_gpu(const struct rank *self, size_t bytes)
{
    sley_window *window = NULL;
    sley_window_options options = {sizeof options, SLEY_MEMORY_CUDA};
    CHECK_OK(sley_window_create(&window, self->comm, bytes, &options));
    return window;
}

static sley_tensor on_gpu(const struct rank *self, sley_tensor view)
{
    view.memory = SLEY_MEMORY_CUDA;
    view.device = self->device;
    return view;
}

static void transfers(struct rank *self)
{
    enum {
        ROWS = 6,
        COLS = 10,
        CELLS = ROWS * COLS
    };
    sley_window *window = window_on_gpu(self, sizeof(int64_t) + CELLS * sizeof(int32_t));
    int next = (self->rank + 1) % self->size;
    int previous = (self->rank + self->size - 1) % self->size;
    int64_t *signal = sley_window_data(window, self->rank);
    int32_t *cells = (int32_t *)(signal + 1);
    CHECK(sley_window_data(window, next) && (uintptr_t)signal % 256 == 0);
    CHECK(all_are(self, (int32_t *)signal, CELLS + 2, 0));
    int32_t *ours = filled(self, CELLS, self->rank + 1);
    int32_t *back = filled(self, CELLS, -1);
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, NULL));

    /* The first four columns of the next rank's matrix. */
    sley_tensor src = on_gpu(self, sley_matrix(ours, SLEY_I32, ROWS, 4));
    sley_tensor dst = on_gpu(self, sley_matrix(cells, SLEY_I32, ROWS, 4));
    dst.stride[0] = COLS;
    CHECK_OK(sley_put_signal(window, &dst, &src, signal, SLEY_SIGNAL_ADD, 5, next, self->stream));
    CHECK_OK(sley_signal_wait(window, signal, SLEY_EQ, 5, previous, 0, self->stream));
    for (int row = 0; row < ROWS; row += ROWS - 1)
        CHECK(all_are(self, cells + row * COLS, 4, previous + 1) &&
              all_are(self, cells + row * COLS + 4, COLS - 4, 0));

    /* Back again, with the rows reversed. */
    sley_tensor reversed = on_gpu(self, sley_matrix(back + (ROWS - 1) * 4, SLEY_I32, ROWS, 4));
    reversed.stride[0] = -4;
    CHECK_OK(sley_flush(window, self->stream));
    CHECK_OK(sley_get(window, &reversed, &dst, next, self->stream));
    CHECK(all_are(self, back, ROWS * 4, self->rank + 1) && all_are(self, back + ROWS * 4, 1, -1));

    int64_t value = 0;
    CHECK_FAILS(sley_put(window, &src, &src, next, self->stream), SLEY_EINVAL,
                "outside the window");
    CHECK_FAILS(sley_put(window, &dst, &src, self->size, self->stream), SLEY_EINVAL, "peer is");
    CHECK_FAILS(sley_put(window, &dst, &src, next, NULL), SLEY_EUNSUPPORTED, "CUDA memory");
    CHECK_FAILS(sley_put_add(window, &dst, &src, next, self->stream), SLEY_EUNSUPPORTED, "CUDA");
    CHECK_FAILS(sley_signal_read(window, &value, signal), SLEY_EUNSUPPORTED, "CUDA memory");
    CHECK_OK(sley_window_destroy(window));
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, self->stream));
    CHECK_OK(sley_stream_wait(self->stream, SLEY_TIMEOUT_NEVER));
}

static void signal_never_comes(struct rank *self)
{
    sley_window *window = window_on_gpu(self, sizeof(int64_t));
    if (self->rank == 0) {
        CHECK_OK(sley_signal_wait(window, sley_window_data(window, 0), SLEY_NE, 0, 1, 50000,
                                  self->stream));
        CHECK_FAILS(sley_stream_wait(self->stream, SLEY_TIMEOUT_NEVER), SLEY_ETIMEDOUT, "a signal");
        CHECK(error_blames(1, 1));
    }
    CHECK(sley_window_destroy(window) == SLEY_ETIMEDOUT);
}

static void out_of_reach(struct rank *self)
{
    sley_window *window = window_on_gpu(self, sizeof(int64_t));
    CHECK(!sley_window_data(window, 1 - self->rank));
    CHECK_FAILS(sley_signal(window, sley_window_data(window, self->rank), SLEY_SIGNAL_SET, 1,
                            1 - self->rank, self->stream),
                SLEY_EUNSUPPORTED, "cannot reach");
}

static struct ring_args ring_open(const struct rank *self)
{
    struct cudaFuncAttributes attributes;
    CHECK_CUDA(cudaFuncGetAttributes(&attributes, ring_kernel_handle())); /* which loads it */
    struct ring_args args = {.window.size = sizeof args.window};
    CHECK_OK(sley_window_get_device(window_on_gpu(self, sizeof(struct ring_window)), &args.window));
    return args;
}

static void ring_run(const struct rank *self, struct ring_window *result, struct ring_args *args)
{
    args->round++;
    CHECK_CUDA(cudaLaunchKernel(ring_kernel_handle(), (dim3){RING_BLOCKS, 1, 1}, (dim3){32, 1, 1},
                                (void *[]){args}, 0, self->cuda));
    download(self, result, args->window.data, sizeof *result);
}

static void users_kernel(struct rank *self)
{
    struct ring_args args = ring_open(self);
    struct ring_window sent;
    struct ring_window result;
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < sizeof sent.mine; i++)
            ((char *)sent.mine)[i] = (char)(i * 7 + i / 251 + round + 31 * self->rank);
        upload(self, args.window.data + offsetof(struct ring_window, mine), sent.mine,
               sizeof sent.mine);
        ring_run(self, &result, &args);
        for (int block = 0; block < RING_BLOCKS; block++) {
            CHECK(result.statuses[block] == SLEY_OK && result.got[block][RING_BYTES + 1] == 0);
            CHECK(memcmp(result.got[block] + 1, sent.mine[block], RING_BYTES) == 0);
        }
    }
}

/* Its timeout harms nothing else. An abort ends a wait that has none. */
static void users_kernel_waits_in_vain(struct rank *self)
{
    struct ring_args args = ring_open(self);
    struct ring_window result;
    if (self->rank == 0) {
        args.timeout_us = 20000;
        ring_run(self, &result, &args);
        CHECK(result.statuses[0] == SLEY_ETIMEDOUT && result.statuses[1] == SLEY_ETIMEDOUT);
        CHECK_OK(sley_send(self->comm, NULL, 0, SLEY_I8, 1, 0, NULL));
        args.timeout_us = SLEY_TIMEOUT_NEVER;
        ring_run(self, &result, &args);
        CHECK(result.statuses[0] == SLEY_EABORTED && result.statuses[1] == SLEY_EABORTED);
    } else {
        CHECK_OK(sley_recv(self->comm, NULL, 0, SLEY_I8, 0, 0, NULL));
        sleep_seconds(0.1);
        sley_comm_abort(self->comm);
    }
}

void test_windows(void)
{
    run_job((struct job){"001", .seed = 0}, transfers);
    run_job((struct job){"01", .processes = true}, transfers);
    run_job((struct job){"001", .seed = 0}, users_kernel);
    run_job((struct job){"01", .processes = true}, users_kernel);
    run_job((struct job){"00", .seed = 0}, users_kernel_waits_in_vain);
    run_job((struct job){"00", .seed = 0}, signal_never_comes);
    if (ON_STANDIN)
        run_job((struct job){"03", .seed = 0}, out_of_reach);
}

/* Asynchrony, call order, groups, messages and graphs. */
#include "cuda/harness.h"

#define LENGTH 300

static sley_status sum(const struct rank *self, int32_t *data, sley_stream *stream)
{
    return sley_allreduce(self->comm, data, data, LENGTH, SLEY_I32, SLEY_SUM, stream);
}

/* Rank 1 starts only when rank 0's calls, on kernels and on the bridge, have returned. */
static void calls_do_not_wait(struct rank *self)
{
    int32_t *data = filled(self, LENGTH, 1);
    int32_t *received = filled(self, LENGTH, 0);
    int peer = 1 - self->rank;
    if (self->rank == 1)
        CHECK_OK(sley_recv(self->comm, NULL, 0, SLEY_I8, 0, 0, NULL));
    CHECK_OK(sum(self, data, self->stream));
    CHECK_OK(sley_group_start());
    CHECK_OK(sley_recv(self->comm, received, LENGTH, SLEY_I32, peer, 4, self->stream));
    CHECK_OK(sley_send(self->comm, data, LENGTH, SLEY_I32, peer, 4, self->stream));
    CHECK_OK(sley_group_end());
    CHECK_OK(sum(self, received, self->stream));
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, self->stream));
    if (self->rank == 0) {
        CHECK(sley_stream_test(self->stream) == SLEY_EPENDING);
        CHECK(sley_stream_wait(self->stream, 1000) == SLEY_EPENDING);
        CHECK_OK(sley_send(self->comm, NULL, 0, SLEY_I8, 1, 0, NULL));
    }
    CHECK_OK(sley_comm_finalize(self->comm));
    CHECK(all_are(self, received, LENGTH, 4));
}

/* Each call takes the last one's result, on another stream whose wrapper is gone at once. */
static void call_order_spans_streams(struct rank *self)
{
    int32_t *data = filled(self, LENGTH, 1);
    cudaStream_t streams[3];
    for (size_t i = 0; i < COUNT(streams); i++)
        sley_stream_destroy(stream_open(self, &streams[i]));
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, NULL));
    for (int i = 0; i < 12; i++) {
        sley_stream *wrapper = NULL;
        CHECK_OK(sley_stream_wrap_cuda(&wrapper, streams[(i + self->rank) % 3], self->device));
        CHECK_OK(sum(self, data, wrapper));
        sley_stream_destroy(wrapper);
    }
    int host = 1;
    CHECK_OK(sley_allreduce(self->comm, &host, &host, 1, SLEY_I32, SLEY_SUM, NULL));
    CHECK_OK(sum(self, data, self->stream));
    CHECK(host == 2 && all_are(self, data, LENGTH, 1 << 13));
}

/* A ring, with the send and the receive on different streams, and then a receive from anyone. */
static void messages(struct rank *self)
{
    int32_t *ours = filled(self, LENGTH, self->rank);
    int32_t *theirs = filled(self, LENGTH, -1);
    int next = (self->rank + 1) % self->size;
    int previous = (self->rank + self->size - 1) % self->size;
    cudaStream_t cuda = NULL;
    sley_stream *other = stream_open(self, &cuda);
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK_OK(sley_group_start());
    CHECK_OK(sley_send(self->comm, ours, LENGTH, SLEY_I32, next, 0, other));
    CHECK_OK(sley_recv(self->comm, theirs, LENGTH, SLEY_I32, previous, 0, self->stream));
    CHECK_OK(sley_group_end());
    CHECK(all_are(self, theirs, LENGTH, previous));
    sley_stream_destroy(other);

    int sender = -1;
    if (self->rank == 2)
        CHECK_OK(sley_send(self->comm, ours, 5, SLEY_I32, 1, 9, self->stream));
    if (self->rank == 1)
        CHECK_OK(sley_recv_any(self->comm, theirs, &sender, 5, SLEY_I32, 9, self->stream));
    CHECK_OK(sley_stream_wait(self->stream, SLEY_TIMEOUT_NEVER));
    CHECK(self->rank != 1 || (sender == 2 && all_are(self, theirs, 5, 2)));
}

/* Replays alternate with calls outside the graph, so the steps' parities change under it. */
static void graphs(struct rank *self)
{
    int32_t *data = filled(self, LENGTH, 0);
    int32_t *gathered = filled(self, 2 * LENGTH, 0);
    int32_t *received = filled(self, LENGTH, 0);
    cudaStream_t cuda = NULL;
    sley_stream *other = stream_open(self, &cuda);
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK_OK(sum(self, data, self->stream));
    CHECK_OK(sley_stream_wait(self->stream, SLEY_TIMEOUT_NEVER));
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, NULL));
    capture_begin(self);
    CHECK_OK(sum(self, data, self->stream));
    CHECK_OK(sley_group_start());
    CHECK_OK(sley_send(self->comm, data, LENGTH, SLEY_I32, 1 - self->rank, 0, self->stream));
    CHECK_OK(sley_recv(self->comm, received, LENGTH, SLEY_I32, 1 - self->rank, 0, self->stream));
    CHECK_OK(sley_group_end());
    CHECK_OK(sley_allgather(self->comm, gathered, received, LENGTH, SLEY_I32, self->stream));
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, self->stream));
    cudaGraphExec_t graph = capture_end(self);
    CHECK(all_are(self, gathered, 2 * LENGTH, 0));
    for (int round = 1; round <= 3; round++) {
        refill(self, data, LENGTH, round);
        CHECK_CUDA(cudaGraphLaunch(graph, self->cuda));
        CHECK_CUDA(cudaGraphLaunch(graph, self->cuda));
        CHECK(all_are(self, gathered, 2 * LENGTH, 4 * round));
        CHECK_OK(sum(self, data, other));
        CHECK_OK(sley_stream_wait(other, SLEY_TIMEOUT_NEVER));
        CHECK(all_are(self, data, LENGTH, 8 * round));
    }
    sley_stream_destroy(other);
}

/* As an NCCL program with one thread does. */
static void one_thread_drives_all(int unused, void *arg)
{
    enum {
        RANKS = 3
    };
    const struct job *job = arg;
    sley_comm *comms[RANKS];
    struct rank ranks[RANKS];
    int32_t *data[RANKS];
    (void)unused;
    CHECK_OK(sley_comm_init_all(comms, RANKS, NULL));
    for (int r = 0; r < RANKS; r++) {
        rank_open(&ranks[r], job, comms[r]);
        data[r] = filled(&ranks[r], 2 * LENGTH, r + 1);
    }
    CHECK_OK(sley_group_start());
    for (int r = 0; r < RANKS; r++)
        CHECK_OK(rank_attach(&ranks[r]));
    CHECK_OK(sley_group_end());
    CHECK_OK(sley_group_start());
    for (int r = 0; r < RANKS; r++) {
        sley_stream *stream = ranks[r].stream;
        CHECK_OK(
            sley_recv(comms[r], data[r] + LENGTH, LENGTH, SLEY_I32, (r + 1) % RANKS, 0, stream));
        CHECK_OK(sley_send(comms[r], data[r], LENGTH, SLEY_I32, (r + 2) % RANKS, 0, stream));
        CHECK_OK(sum(&ranks[r], data[r], stream));
    }
    CHECK_OK(sley_group_end());
    int device = -1;
    CHECK_CUDA(cudaGetDevice(&device));
    CHECK(device == ranks[RANKS - 1].device);
    for (int r = 0; r < RANKS; r++) {
        CHECK_CUDA(cudaSetDevice(ranks[r].device));
        CHECK(all_are(&ranks[r], data[r], 2 * LENGTH, 6));
    }
    for (int r = 0; r < RANKS; r++)
        sley_comm_destroy(comms[r]);
}

/* On one stream, each rank must launch them in the same order, which is that of the calls. */
static void a_group_keeps_the_order_of_communicators(struct rank *self)
{
    struct rank child = *self;
    CHECK_OK(sley_comm_duplicate(&child.comm, self->comm, NULL));
    CHECK_OK(rank_attach(&child));
    sley_comm *comms[] = {self->comm, child.comm};
    for (int first = 0; first < 2; first++) {
        int32_t *data = filled(self, LENGTH, 1 + self->rank);
        CHECK_OK(sley_group_start());
        CHECK_OK(
            sley_allreduce(comms[first], data, data, LENGTH, SLEY_I32, SLEY_MAX, self->stream));
        CHECK_OK(sum(first ? self : &child, data, self->stream));
        CHECK_OK(sley_group_end());
        CHECK(all_are(self, data, LENGTH, 4));
    }
    sley_comm_destroy(child.comm);
}

/* A child's memory must neither be freed under its parent's kernels, nor come back unclean. */
static void children_come_and_go(struct rank *self)
{
    int32_t *data = filled(self, LENGTH, 1);
    for (int round = 0; round < 3; round++) {
        struct rank child = *self;
        CHECK_OK(sley_comm_duplicate(&child.comm, self->comm, NULL));
        CHECK(sley_comm_cuda_device(child.comm) == -1);
        CHECK_OK(rank_attach(&child));
        CHECK_OK(sum(&child, data, self->stream));
        if (self->rank == 0)
            sleep_seconds(0.02);
        sley_comm_destroy(child.comm);
        CHECK_OK(sum(self, data, self->stream));
    }
    CHECK(all_are(self, data, LENGTH, 64));
}

void test_streams(void)
{
    run_job((struct job){"00", .seed = 0}, calls_do_not_wait);
    run_job((struct job){"01", .processes = true}, call_order_spans_streams);
    run_job((struct job){"001", .seed = 0}, messages);
    run_job((struct job){"00", .seed = 0}, graphs);
    run_job((struct job){"01", .no_kernels = true}, graphs);
    fork_ranks(1, one_thread_drives_all, &(struct job){"010", .seed = 0});
    run_job((struct job){"01", .processes = true}, a_group_keeps_the_order_of_communicators);
    run_job((struct job){"00", .seed = 0}, children_come_and_go);
    run_job((struct job){"01", .processes = true}, children_come_and_go);
}

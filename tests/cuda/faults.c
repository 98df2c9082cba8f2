/* Every spin ends, and the error names the rank at fault. Each case runs on the kernels and over
 * the bridge. */
#include "cuda/harness.h"

#include <signal.h>

#define LENGTH 64
#define SHORT_US 300000

static sley_status sum(struct rank *self, size_t count)
{
    return sley_allreduce(self->comm, self->pool, self->pool, count, SLEY_I32, SLEY_SUM,
                          self->stream);
}

/* A call that comes after the failure gets it at once. Whoever has waited through CUDA alone must
 * find it as well. */
static sley_status outcome(const struct rank *self, sley_status called)
{
    CHECK_CUDA(cudaStreamSynchronize(self->cuda));
    sley_status st = sley_comm_status(self->comm);
    CHECK(called == SLEY_OK || called == st);
    CHECK(sley_stream_wait(self->stream, SLEY_TIMEOUT_NEVER) == st);
    return st;
}

static void await_failure(const struct rank *self)
{
    while (sley_comm_status(self->comm) == SLEY_OK)
        sleep_seconds(0.01);
}

static void counts_differ(struct rank *self)
{
    size_t count = self->rank == 1 ? self->job->seed : LENGTH;
    CHECK_FAILS(outcome(self, sum(self, count)), SLEY_EMISMATCH, "allreduce(64 x int32, sum)");
    CHECK(sum(self, LENGTH) == SLEY_EMISMATCH);
}

/* The host is too far ahead for its flight record to have the calls that differ. */
static void calls_differed_long_ago(struct rank *self)
{
    if (self->rank == 1)
        CHECK_OK(sley_recv(self->comm, NULL, 0, SLEY_I8, 0, 0, NULL));
    CHECK_OK(sum(self, LENGTH));
    sley_status st = sum(self, LENGTH + self->rank);
    for (int i = 0; st == SLEY_OK && i < 40; i++)
        st = sum(self, LENGTH);
    if (self->rank == 0)
        CHECK_OK(sley_send(self->comm, NULL, 0, SLEY_I8, 1, 0, NULL));
    CHECK_FAILS(outcome(self, st), SLEY_EMISMATCH, "allreduce(65 x int32, sum)");
    CHECK(error_has("allreduce(64 x int32, sum)"));
}

static void one_rank_refuses(struct rank *self)
{
    int32_t on_host[LENGTH] = {0};
    if (self->rank == 0) {
        CHECK_FAILS(outcome(self, sum(self, LENGTH)), SLEY_EPEER, "src is not in device");
        CHECK(error_blames(1, 1));
        return;
    }
    CHECK_FAILS(
        sley_allreduce(self->comm, self->pool, on_host, LENGTH, SLEY_I32, SLEY_SUM, self->stream),
        SLEY_EINVAL, "src is not in device or pinned memory");
    /* Its next call must not pair with the one that it refused. */
    if (self->job->seed)
        CHECK(outcome(self, sum(self, LENGTH)) == SLEY_EPEER);
    await_failure(self);
}

static void one_rank_stalls(struct rank *self)
{
    if (self->rank == 1)
        await_failure(self);
    else
        CHECK(outcome(self, sum(self, LENGTH)) == SLEY_ETIMEDOUT);
    CHECK(error_has("allreduce(64 x int32, sum), timed out") && error_has("rank 1 (pid"));
    /* On a loaded machine the third rank may be late too. */
    CHECK(error_blames(1, 1) || error_blames(2, 0, 1) || error_blames(2, 1, 2));
}

static void one_rank_dies(struct rank *self)
{
    CHECK_OK(outcome(self, sum(self, LENGTH)));
    line_up();
    if (self->rank == 1)
        raise(SIGKILL);
    CHECK_FAILS(outcome(self, sum(self, LENGTH)), SLEY_EPEER, "died");
    CHECK(error_blames(1, 1));
}

/* Rank 0 writes to the memory of a rank that has gone. */
static void one_rank_leaves(struct rank *self)
{
    if (self->rank == 1)
        return;
    sleep_seconds(0.1);
    CHECK(outcome(self, sum(self, LENGTH)) == SLEY_EPEER && error_blames(1, 1));
}

static void one_rank_aborts(struct rank *self)
{
    if (self->rank == 1) {
        sleep_seconds(0.05);
        sley_comm_abort(self->comm);
    } else {
        CHECK_FAILS(outcome(self, sum(self, LENGTH)), SLEY_EABORTED, "aborted");
    }
}

static sley_status never_called(void *arg, bool cancelled)
{
    (void)arg, (void)cancelled;
    return SLEY_EINVAL;
}

/* All ranks refuse alike, so the communicator stays usable. */
static void refusals(struct rank *self)
{
    sley_comm *comm = self->comm;
    sley_stream *elsewhere = NULL;
    CHECK_FAILS(sley_stream_wrap_cuda(&elsewhere, NULL, -1), SLEY_EINVAL, "device is -1");
    CHECK_OK(sley_stream_wrap_cuda(&elsewhere, NULL, 9));
    CHECK_FAILS(sley_barrier(comm, 0, elsewhere), SLEY_EINVAL, "the stream is on GPU 9");
    sley_stream_destroy(elsewhere);
    CHECK_FAILS(sum(self, (size_t)1 << 44), SLEY_EINVAL, "reaches past its memory");
    CHECK_FAILS(sley_send(comm, &elsewhere, 1, SLEY_I8, 0, 0, self->stream), SLEY_EINVAL,
                "src is not in device");
    CHECK_FAILS(sley_allgather(comm, self->pool, self->pool + 1, 8, SLEY_I8, self->stream),
                SLEY_EINVAL, "overlaps");
    CHECK_FAILS(sley_stream_call(self->stream, never_called, NULL), SLEY_EUNSUPPORTED,
                "CUDA stream");
    CHECK_FAILS(sley_barrier_among(comm, (int[]){0, 1}, 2, 0, self->stream), SLEY_EUNSUPPORTED,
                "CUDA stream");
    CHECK_FAILS(sley_allreduce(comm, self->pool, self->pool, 1, SLEY_I8, SLEY_SUM, NULL),
                SLEY_EINVAL, "dst is on GPU");
    CHECK_FAILS(sley_broadcast(comm, self->pool, self->pool, 1, SLEY_I8, 0, NULL), SLEY_EINVAL,
                "dst is on GPU");
    CHECK_FAILS(rank_attach(self), SLEY_EINVAL, "already attached");

    sley_comm *child = NULL;
    CHECK_OK(sley_comm_duplicate(&child, comm, NULL));
    CHECK_FAILS(sley_barrier(child, 0, self->stream), SLEY_EINVAL, "sley_comm_attach_cuda");
    CHECK_FAILS(sley_comm_attach_cuda(child, 63, NULL), SLEY_EINVAL, "device is 63");
    CHECK_FAILS(sley_comm_attach_cuda(
                    child, 0, &(sley_cuda_options){sizeof(sley_cuda_options), .blocks = 65}),
                SLEY_EINVAL, "blocks is 65");
    sley_comm_destroy(child);
    CHECK_OK(outcome(self, sum(self, LENGTH)));
}

void test_faults(void)
{
    run_job((struct job){"01", .seed = 0}, refusals);
    run_job((struct job){"01", .seed = 0}, calls_differed_long_ago);
    for (int bridge = 0; bridge < 2; bridge++) {
        struct job two = {"00", .no_kernels = bridge};
        run_job(two, counts_differ);
        run_job(two, one_rank_refuses);
        run_job(two, one_rank_leaves);
        run_job(two, one_rank_aborts);
        two.seed = 200000; /* another algorithm, and more blocks */
        run_job(two, counts_differ);
        run_job(two, one_rank_refuses);
        run_job((struct job){"001", .no_kernels = bridge, .timeout_us = SHORT_US}, one_rank_stalls);
        struct job processes = {"01", .processes = true, .no_kernels = bridge};
        run_job(processes, one_rank_dies);
        run_job(processes, one_rank_leaves);
    }
}

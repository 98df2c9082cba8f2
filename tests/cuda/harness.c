#include "cuda/harness.h"

#include "collective/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define USUAL_POOL (1 << 20)
#define USUAL_TIMEOUT_US 120000000

static size_t pool_bytes(const struct job *job)
{
    return job->pool_bytes ? job->pool_bytes : USUAL_POOL;
}

sley_stream *stream_open(const struct rank *self, cudaStream_t *cuda)
{
    sley_stream *stream = NULL;
    CHECK_CUDA(cudaStreamCreateWithPriority(cuda, cudaStreamNonBlocking, 0));
    CHECK_OK(sley_stream_wrap_cuda(&stream, *cuda, self->device));
    return stream;
}

void rank_open(struct rank *self, const struct job *job, sley_comm *comm)
{
    int gpus = 0;
    CHECK_OK(sley_cuda_device_count(&gpus));
    *self = (struct rank){job, comm, sley_comm_rank(comm), .size = sley_comm_size(comm)};
    self->device = (job->devices[self->rank] - '0') % gpus;
    CHECK_CUDA(cudaSetDevice(self->device));
    self->stream = stream_open(self, &self->cuda);
    CHECK_OK(sley_cuda_alloc((void **)&self->pool, self->device, pool_bytes(job)));
    /* Whatever the driver makes for its first copies, it makes before any kernel waits. */
    CHECK(all_are(self, filled(self, 1 << 16, 1), 1 << 16, 1));
    self->used = 0;
}

sley_status rank_attach(const struct rank *self)
{
    const struct job *job = self->job;
    sley_cuda_options options = {sizeof options,
                                 .staging_bytes = job->staging_bytes ? job->staging_bytes : 1 << 20,
                                 .kernels = job->no_kernels ? SLEY_OFF : SLEY_DEFAULT};
    return sley_comm_attach_cuda(self->comm, self->device, &options);
}

struct work {
    struct job job;
    gpu_rank_fn *fn;
    sley_comm_options options;
};

static void run_rank(sley_comm *comm, void *arg)
{
    const struct work *work = arg;
    struct rank self;
    rank_open(&self, &work->job, comm);
    /* Start-up is slow on a real GPU, so a short timeout comes only after it. */
    CHECK_OK(rank_attach(&self));
    if (work->job.timeout_us)
        CHECK_OK(sley_comm_set_timeout(comm, work->job.timeout_us));
    line_up();
    work->fn(&self);
    sley_stream_destroy(self.stream);
}

static void run_thread_ranks(int unused, void *arg)
{
    struct work *work = arg;
    (void)unused;
    run_threads((int)strlen(work->job.devices), &work->options, run_rank, work);
}

void run_job(struct job job, gpu_rank_fn *fn)
{
    struct work work = {job, fn, {sizeof work.options, USUAL_TIMEOUT_US, .threads = 1}};
    if (job.processes)
        run_processes((int)strlen(job.devices), &work.options, run_rank, &work);
    else
        fork_ranks(1, run_thread_ranks, &work);
}

void *take(struct rank *self, size_t bytes)
{
    char *memory = self->pool + self->used;
    self->used += (bytes + 255) / 256 * 256;
    CHECK(self->used <= pool_bytes(self->job));
    return memory;
}

void upload(const struct rank *self, void *device, const void *host, size_t bytes)
{
    /* A copy with pageable memory that had to wait might hold up other threads' calls. */
    CHECK_CUDA(cudaStreamSynchronize(self->cuda));
    CHECK_OK(sley_cuda_copy(device, host, bytes, self->stream));
    CHECK_CUDA(cudaStreamSynchronize(self->cuda));
}

void download(const struct rank *self, void *host, const void *device, size_t bytes)
{
    upload(self, host, device, bytes);
}

void refill(const struct rank *self, int32_t *device, size_t count, int32_t value)
{
    int32_t *values = malloc(count * sizeof *values + 1);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    upload(self, device, values, count * sizeof *values);
    free(values);
}

int32_t *filled(struct rank *self, size_t count, int32_t value)
{
    int32_t *device = take(self, count * sizeof *device);
    refill(self, device, count, value);
    return device;
}

bool all_are(const struct rank *self, const int32_t *device, size_t count, int32_t value)
{
    int32_t *values = calloc(count + 1, sizeof *values);
    CHECK(values);
    download(self, values, device, count * sizeof *values);
    size_t i = 0;
    while (i < count && values[i] == value)
        i++;
    free(values);
    return i == count;
}

void capture_begin(const struct rank *self)
{
    CHECK_CUDA(cudaStreamBeginCapture(self->cuda, cudaStreamCaptureModeThreadLocal));
}

cudaGraphExec_t capture_end(const struct rank *self)
{
    cudaGraph_t graph = NULL;
    cudaGraphExec_t exec = NULL;
    CHECK_CUDA(cudaStreamEndCapture(self->cuda, &graph));
    CHECK_CUDA(cudaGraphInstantiate(&exec, graph, 0));
    /* Making a graph allocates, so no peer may yet replay its own. */
    CHECK_OK(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, NULL));
    return exec;
}

/* Runs the areas that are named, or all. */
int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } areas[] = {{"facts", test_facts},     {"collectives", test_collectives},
                 {"streams", test_streams}, {"windows", test_windows},
                 {"gmm", test_gmm},         {"faults", test_faults}};
    int ran = 0;
    model_init();
    for (size_t i = 0; i < COUNT(areas); i++) {
        bool wanted = argc == 1;
        for (int a = 1; a < argc; a++)
            wanted = wanted || strcmp(argv[a], areas[i].name) == 0;
        if (!wanted)
            continue;
        double start = now_seconds();
        areas[i].run();
        printf("%-12s passed in %.1f s\n", areas[i].name, now_seconds() - start);
        ran++;
    }
    return ran > 0 && ran >= argc - 1 ? 0 : 2;
}

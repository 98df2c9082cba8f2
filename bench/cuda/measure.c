#include "bench.h"

#include "../clock.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SAMPLES 9
#define MAX_CONTENDERS 3
#define RANDOM_VALUES (1 << 20)
#define COMPARED (1 << 20) /* values, at each end of an array */

void must(int status, const char *call)
{
    if (status == 0)
        return;
    fprintf(stderr, "%s gave %d. Sley's last error: %s\n", call, status, sley_last_error());
    _exit(1);
}

void meet(const struct rank *self)
{
    MUST(sley_stream_wait(self->stream, SLEY_TIMEOUT_NEVER));
    MUST(sley_barrier(self->comm, SLEY_TIMEOUT_DEFAULT, NULL));
}

void *take(struct rank *self, size_t bytes)
{
    char *memory = self->pool + self->used;
    self->used += (bytes + 255) / 256 * 256;
    MUST(self->used > POOL_BYTES);
    return memory;
}

void *take_random(struct rank *self, size_t count)
{
    uint16_t *device = take(self, count * sizeof *device);
    size_t drawn = count < RANDOM_VALUES ? count : RANDOM_VALUES - 1;
    float *values = malloc(RANDOM_VALUES * (sizeof *values + sizeof *device));
    MUST(!values);
    unsigned seed = (unsigned)(self->used + self->rank);
    for (size_t i = 0; i < drawn; i++)
        values[i] = 2 * (float)rand_r(&seed) / (float)RAND_MAX - 1;
    MUST(sley_convert(values + RANDOM_VALUES, SLEY_BF16, values, SLEY_F32, drawn));
    MUST(sley_cuda_copy(device, values + RANDOM_VALUES, drawn * sizeof *device, self->stream));
    for (size_t done = drawn; done < count; done *= 2)
        MUST(sley_cuda_copy(device + done, device,
                            (count - done < done ? count - done : done) * sizeof *device,
                            self->stream));
    meet(self);
    free(values);
    return device;
}

static void fetch(const struct rank *self, float *values, const uint16_t *device, size_t count)
{
    uint16_t *halves = malloc(count * sizeof *halves);
    MUST(!halves);
    MUST(sley_cuda_copy(halves, device, count * sizeof *halves, self->stream));
    MUST(sley_stream_wait(self->stream, SLEY_TIMEOUT_NEVER));
    MUST(sley_convert(values, SLEY_F32, halves, SLEY_BF16, count));
    free(halves);
}

void must_agree(const struct rank *self, const void *a, const void *b, size_t count)
{
    size_t part = count < COMPARED ? count : COMPARED;
    float *values = malloc(2 * part * sizeof *values);
    MUST(!values);
    double error = 0;
    double norm = 0;
    meet(self);
    for (int end = 0; end < 2; end++) {
        fetch(self, values, (const uint16_t *)a + end * (count - part), part);
        fetch(self, values + part, (const uint16_t *)b + end * (count - part), part);
        for (size_t i = 0; i < part; i++) {
            error += pow(values[i] - values[part + i], 2);
            norm += pow(values[i], 2);
        }
    }
    free(values);
    bool results_differ = !(norm > 0 && sqrt(error / norm) < 2e-2);
    MUST(results_differ);
    meet(self);
}

struct entrant {
    struct contender *contender;
    cudaGraphExec_t graph; /* or null, to call from the host */
    double milliseconds[SAMPLES];
};

static void call_all(const struct rank *self, const struct entrant *entrant, const void *problem)
{
    if (entrant->graph)
        MUST(cudaGraphLaunch(entrant->graph, self->cuda));
    for (int call = 0; !entrant->graph && call < CALLS; call++)
        entrant->contender->run(self, problem, call);
}

static void capture(const struct rank *self, struct entrant *entrant, const void *problem)
{
    cudaGraph_t graph = NULL;
    MUST(cudaStreamBeginCapture(self->cuda, cudaStreamCaptureModeThreadLocal));
    call_all(self, entrant, problem);
    MUST(cudaStreamEndCapture(self->cuda, &graph));
    meet(self);
    MUST(cudaGraphInstantiate(&entrant->graph, graph, 0));
    MUST(cudaGraphUpload(entrant->graph, self->cuda));
    MUST(cudaGraphDestroy(graph));
    meet(self);
}

/* The untimed calls first bring the ranks' GPUs into step. */
static float sample(const struct rank *self, const struct entrant *entrant, const void *problem,
                    const cudaEvent_t *events)
{
    float milliseconds = 0;
    call_all(self, entrant, problem);
    MUST(cudaEventRecord(events[0], self->cuda));
    call_all(self, entrant, problem);
    MUST(cudaEventRecord(events[1], self->cuda));
    meet(self);
    MUST(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    MUST(sley_allreduce(self->comm, &milliseconds, &milliseconds, 1, SLEY_F32, SLEY_MAX, NULL));
    return milliseconds;
}

void measure(const struct rank *self, struct contender *contenders, int count, const void *problem)
{
    struct entrant entrants[2 * MAX_CONTENDERS];
    int entered = 0;
    cudaEvent_t events[2];
    MUST(cudaEventCreate(&events[0]));
    MUST(cudaEventCreate(&events[1]));
    for (struct contender *contender = contenders; contender < contenders + count; contender++) {
        contender->microseconds = INFINITY;
        entrants[entered++] = (struct entrant){.contender = contender};
        if (contender->capturable) {
            entrants[entered] = (struct entrant){.contender = contender};
            capture(self, &entrants[entered++], problem);
        }
    }
    for (int i = 0; i < SAMPLES * entered; i++)
        entrants[i % entered].milliseconds[i / entered] =
            sample(self, &entrants[i % entered], problem, events);
    for (struct entrant *entrant = entrants; entrant < entrants + entered; entrant++) {
        double median = median_of(entrant->milliseconds, SAMPLES);
        entrant->contender->microseconds =
            fmin(entrant->contender->microseconds, 1e3 * median / CALLS);
        if (entrant->graph)
            MUST(cudaGraphExecDestroy(entrant->graph));
    }
    MUST(cudaEventDestroy(events[0]));
    MUST(cudaEventDestroy(events[1]));
    meet(self);
}

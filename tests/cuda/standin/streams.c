/* Streams, each drained by a thread; events; and graphs, with the rules of capture. A graph runs
 * its nodes one at a time, as CUDA may. Streams and captures are never freed. */
#include "inside.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CAPTURED 8 /* streams in a capture */

struct node {
    struct node *next;
    work_fn *work;
    size_t bytes;
    max_align_t data[];
};

struct nodes {
    struct node *first, *last;
};

/* For each stream of a capture, how many of its nodes are known to come before. */
struct clock {
    int seen[MAX_CAPTURED];
};

struct CUgraph_st {
    struct CUgraph_st *next;
    unsigned long long id;
    bool over, spoiled;
    int count;
    cudaStream_t streams[MAX_CAPTURED]; /* the first began it */
    struct nodes nodes;
};

struct CUstream_st {
    cudaStream_t next;
    int device;
    bool destroyed;
    struct nodes queue;
    uint64_t queued, done;
    pthread_cond_t changed;
    cudaGraph_t capture;
    int seat; /* in the capture */
    struct clock clock;
};

struct mark {
    cudaStream_t stream; /* null if there is nothing to wait for */
    uint64_t count;
};

struct CUevent_st {
    int device;
    struct mark mark;
    cudaGraph_t capture; /* of its latest record */
    struct clock clock;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards all of the above */
static cudaStream_t all_streams;
static cudaGraph_t all_captures;
static _Thread_local cudaGraph_t begun;

static cudaError_t unlock(cudaError_t error)
{
    pthread_mutex_unlock(&lock);
    return error;
}

static void append(struct nodes *nodes, work_fn *work, const void *data, size_t bytes)
{
    struct node *node = allocate(sizeof *node + bytes);
    node->work = work;
    node->bytes = bytes;
    memcpy(node->data, data, bytes);
    *(nodes->first ? &nodes->last->next : &nodes->first) = node;
    nodes->last = node;
}

static void *drain(void *arg)
{
    cudaStream_t stream = arg;
    pthread_mutex_lock(&lock);
    while (stream->queue.first || !stream->destroyed) {
        struct node *node = stream->queue.first;
        if (!node) {
            pthread_cond_wait(&stream->changed, &lock);
            continue;
        }
        stream->queue.first = node->next;
        pthread_mutex_unlock(&lock);
        node->work(stream->device, node->data);
        free(node);
        pthread_mutex_lock(&lock);
        stream->done++;
        pthread_cond_broadcast(&stream->changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static cudaStream_t make_stream(void)
{
    cudaStream_t stream = allocate(sizeof *stream);
    *stream =
        (struct CUstream_st){all_streams, current_device(), .changed = PTHREAD_COND_INITIALIZER};
    all_streams = stream;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, drain, stream) == 0, "cannot start a stream");
    pthread_detach(thread);
    return stream;
}

/* Take the lock, and the stream that a handle stands for. */
static cudaStream_t lock_stream(cudaStream_t stream)
{
    static cudaStream_t legacy[STANDIN_DEVICES];
    static _Thread_local cudaStream_t own[STANDIN_DEVICES];
    int device = current_device();
    pthread_mutex_lock(&lock);
    if (!stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread) {
        cudaStream_t *known = stream == cudaStreamPerThread ? &own[device] : &legacy[device];
        stream = *known = *known ? *known : make_stream();
    }
    REQUIRE(!stream->destroyed, "a stream was used after it was destroyed");
    REQUIRE(stream->device == device, "a stream of GPU %d was used on GPU %d", stream->device,
            device);
    return stream;
}

static cudaError_t spoil(cudaGraph_t capture, cudaError_t error)
{
    capture->spoiled = true;
    return error;
}

static cudaError_t add(cudaStream_t stream, work_fn *work, const void *data, size_t bytes)
{
    if (stream->capture) {
        append(&stream->capture->nodes, work, data, bytes);
        stream->clock.seen[stream->seat]++;
        return stream->capture->spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
    }
    append(&stream->queue, work, data, bytes);
    stream->queued++;
    pthread_cond_broadcast(&stream->changed);
    return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, work_fn *work, const void *data, size_t bytes)
{
    return unlock(add(lock_stream(stream), work, data, bytes));
}

static void await_locked(struct mark mark)
{
    while (mark.stream && mark.stream->done < mark.count)
        pthread_cond_wait(&mark.stream->changed, &lock);
}

static void await_mark(int device, const void *mark)
{
    (void)device;
    pthread_mutex_lock(&lock);
    await_locked(*(const struct mark *)mark);
    pthread_mutex_unlock(&lock);
}

void synchronize(int device)
{
    pthread_mutex_lock(&lock);
    for (cudaStream_t stream = all_streams; stream; stream = stream->next) {
        if (stream->device == device)
            await_locked((struct mark){stream, stream->queued});
    }
    pthread_mutex_unlock(&lock);
}

bool is_capturing(cudaStream_t stream)
{
    bool capturing = lock_stream(stream)->capture;
    pthread_mutex_unlock(&lock);
    return capturing;
}

void load_lazily(bool *loaded, cudaStream_t stream)
{
    if (__atomic_load_n(loaded, __ATOMIC_SEQ_CST) || is_capturing(stream))
        return;
    usleep(20000); /* time for a peer to launch what this would wait for */
    synchronize(current_device());
    __atomic_store_n(loaded, true, __ATOMIC_SEQ_CST);
}

cudaError_t forbid_in_capture(void)
{
    return begun ? spoil(begun, cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
    if (!begun)
        synchronize(current_device());
    return forbid_in_capture();
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    REQUIRE(flags == cudaStreamNonBlocking && priority <= 0, "only non-blocking streams are known");
    pthread_mutex_lock(&lock);
    *stream = make_stream();
    return unlock(cudaSuccess);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    lock_stream(stream)->destroyed = true;
    pthread_cond_broadcast(&stream->changed);
    return unlock(cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    stream = lock_stream(stream);
    if (stream->capture || begun)
        return unlock(spoil(begun ? begun : stream->capture, cudaErrorStreamCaptureUnsupported));
    await_locked((struct mark){stream, stream->queued});
    return unlock(cudaSuccess);
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    stream = lock_stream(stream);
    if (stream->capture)
        return unlock(spoil(stream->capture, cudaErrorStreamCaptureUnsupported));
    return unlock(stream->done < stream->queued ? cudaErrorNotReady : cudaSuccess);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    REQUIRE(flags == cudaEventDisableTiming, "there is no timing");
    *event = allocate(sizeof **event);
    (*event)->device = current_device();
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    stream = lock_stream(stream);
    REQUIRE(event->device == stream->device, "an event was recorded on another GPU's stream");
    *event = (struct CUevent_st){
        stream->device, {stream, stream->queued}, stream->capture, stream->clock};
    return unlock(cudaSuccess);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    current_device();
    pthread_mutex_lock(&lock);
    if (event->capture || begun)
        return unlock(spoil(begun ? begun : event->capture, cudaErrorCapturedEvent));
    await_locked(event->mark);
    return unlock(cudaSuccess);
}

static void seat(cudaStream_t stream, cudaGraph_t capture)
{
    REQUIRE(capture->count < MAX_CAPTURED, "too many streams are in one capture");
    stream->capture = capture;
    stream->seat = capture->count++;
    stream->clock = (struct clock){0};
    capture->streams[stream->seat] = stream;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    REQUIRE(flags == 0, "external events are not known");
    stream = lock_stream(stream);
    if (!event->capture && stream->capture && event->mark.stream)
        return unlock(spoil(stream->capture, cudaErrorStreamCaptureIsolation));
    if (!event->capture)
        return unlock(add(stream, await_mark, &event->mark, sizeof event->mark));
    if (event->capture->over)
        return unlock(cudaErrorInvalidValue);
    if (stream->capture && stream->capture != event->capture)
        return unlock(spoil(stream->capture, cudaErrorStreamCaptureMerge));
    if (!stream->capture)
        seat(stream, event->capture);
    for (int i = 0; i < MAX_CAPTURED; i++) {
        if (stream->clock.seen[i] < event->clock.seen[i])
            stream->clock.seen[i] = event->clock.seen[i];
    }
    return unlock(cudaSuccess);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    REQUIRE(stream && mode == cudaStreamCaptureModeThreadLocal && !begun, "a bad capture");
    stream = lock_stream(stream);
    begun = allocate(sizeof *begun);
    begun->next = all_captures;
    begun->id = all_captures ? all_captures->id + 1 : 0;
    all_captures = begun;
    seat(stream, begun);
    return unlock(cudaSuccess);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    stream = lock_stream(stream);
    REQUIRE(begun && begun->streams[0] == stream, "a capture must end where it began");
    cudaError_t error = begun->spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
    for (int i = 0; i < begun->count; i++) {
        if (begun->streams[i]->clock.seen[i] != stream->clock.seen[i])
            error = cudaErrorStreamCaptureUnjoined;
        begun->streams[i]->capture = NULL;
    }
    begun->over = true;
    *graph = begun;
    begun = NULL;
    return unlock(error);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edges,
#endif
                                     size_t *count)
{
#if CUDART_VERSION >= 13000
    (void)edges;
#endif
    REQUIRE(!graph && !nodes && !count, "a capture's nodes cannot be listed");
    cudaGraph_t capture = lock_stream(stream)->capture;
    *status = !capture           ? cudaStreamCaptureStatusNone
              : capture->spoiled ? cudaStreamCaptureStatusInvalidated
                                 : cudaStreamCaptureStatusActive;
    *id = capture ? capture->id : UINT64_MAX;
    return unlock(cudaSuccess);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *exec, cudaGraph_t graph, unsigned long long flags)
{
    *exec = (cudaGraphExec_t)graph;
    return flags == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream)
{
    stream = lock_stream(stream);
    for (const struct node *node = ((cudaGraph_t)exec)->nodes.first; node; node = node->next)
        add(stream, node->work, node->data, node->bytes);
    return unlock(cudaSuccess);
}

#include "device/bridge.h"

#include "base/memory.h"
#include "device/watch.h"

#include <stdlib.h>
#include <string.h>

/* The GPU waits this much longer than the timeout for a host that shows no sign of life. */
#define GRACE_US 2000000

/* Between looks for an errand the thread naps for a share of the time that it has been idle. */
#define NAP_SHARE 16
#define EAGER_US 200 /* for which it first keeps its core */
#define LONGEST_NAP_US 1000

char *sley_bridge_scratch(const struct sley_gpu_errand *errand, size_t bytes)
{
    struct sley_bridge *bridge = &errand->self->bridge;
    if (bridge->scratch && bytes <= bridge->scratch_bytes)
        return bridge->scratch;
    if (bridge->scratch)
        sley_pages_free(bridge->scratch, bridge->scratch_bytes);
    bridge->scratch_bytes = sley_round_up((int64_t)bytes + 1, SLEY_SEGMENT_UNIT);
    bridge->scratch = sley_pages_alloc(bridge->scratch_bytes, "the host's copy of device data");
    return bridge->scratch;
}

static bool is_done(void *arg)
{
    const struct sley_board *board = ((struct sley_attachment *)arg)->board;
    return sley_board_load(&board->done) == sley_board_load(&board->asked);
}

static sley_status has_failed(void *arg)
{
    return sley_control_status(((struct sley_attachment *)arg)->comm->control);
}

static sley_status ask(const struct sley_gpu_errand *errand, void *dst, const void *src,
                       int64_t bytes)
{
    struct sley_attachment *self = errand->self;
    struct sley_board *board = self->board;
    board->dst = (intptr_t)dst;
    board->src = (intptr_t)src;
    board->bytes = bytes;
    sley_board_store(&board->asked, board->asked + 1);
    sley_status st = sley_wait(&(struct sley_wait){.ready = is_done,
                                                   .poll = has_failed,
                                                   .arg = self,
                                                   .patience = self->comm->patience,
                                                   .timeout_us = self->comm->timeout_us});
    if (st == SLEY_OK || has_failed(self) != SLEY_OK)
        return st;
    return sley_fail(SLEY_ETIMEDOUT, "its GPU did not copy data within %g s",
                     (double)self->comm->timeout_us / 1e6);
}

sley_status sley_bridge_copy(const struct sley_gpu_errand *errand, void *dst, const void *src,
                             int64_t bytes)
{
    return bytes > 0 ? ask(errand, dst, src, bytes) : SLEY_OK;
}

sley_status sley_bridge_fetch(const struct sley_gpu_errand *errand, char *host, const char *device,
                              int64_t bytes)
{
    const struct sley_bridge *bridge = &errand->self->bridge;
    char *pinned = sley_bridge_place(bridge, device);
    sley_status st = SLEY_OK;
    for (int64_t done = 0, piece; st == SLEY_OK && done < bytes; done += piece) {
        piece = sley_min(bytes - done, sley_bridge_room(bridge));
        st = ask(errand, pinned, device + done, piece);
        if (st == SLEY_OK)
            memcpy(host + done, pinned, piece);
    }
    return st;
}

sley_status sley_bridge_deliver(const struct sley_gpu_errand *errand, char *device,
                                const char *host, int64_t bytes)
{
    const struct sley_bridge *bridge = &errand->self->bridge;
    char *pinned = sley_bridge_place(bridge, device);
    sley_status st = SLEY_OK;
    for (int64_t done = 0, piece; st == SLEY_OK && done < bytes; done += piece) {
        piece = sley_min(bytes - done, sley_bridge_room(bridge));
        st = ask(errand, device + done, memcpy(pinned, host + done, piece), piece);
    }
    return st;
}

static sley_status carry_out(const struct sley_gpu_errand *errand)
{
    struct sley_attachment *self = errand->self;
    sley_status st = has_failed(self);
    if (st != SLEY_OK)
        return st;
    sley_board_store(&self->board->waiting, (int64_t)errand->call.number);
    atomic_store(&self->inner->timeout_us, errand->timeout_us);
    st = errand->run(errand);
    return st == SLEY_OK ? ask(errand, NULL, NULL, -1) : st;
}

/* A failure is the communicator's, and reaches the kernel through the board. */
static sley_status run_errand(struct sley_gpu_errand *errand)
{
    struct sley_attachment *self = errand->self;
    struct sley_bridge *bridge = &self->bridge;
    if (carry_out(errand) != SLEY_OK) {
        if (has_failed(self) == SLEY_OK && sley_control_status(self->inner->control) == SLEY_OK)
            sley_comm_fail_here(self->comm);
        return sley_watch_look(self);
    }
    if (errand->kept)
        return SLEY_OK;
    pthread_mutex_lock(&bridge->lock);
    bridge->first = errand->next;
    pthread_mutex_unlock(&bridge->lock);
    atomic_fetch_sub(&bridge->expected, 1);
    free(errand);
    return SLEY_OK;
}

static bool has_errand(void *arg)
{
    struct sley_attachment *self = arg;
    return sley_board_load(&self->board->errand) != 0 ||
           atomic_load(&self->bridge.servant.stopping);
}

static bool expects_errand(void *arg)
{
    struct sley_bridge *bridge = &((struct sley_attachment *)arg)->bridge;
    return atomic_load(&bridge->expected) > 0 || atomic_load(&bridge->servant.stopping);
}

/* Null once the thread is to stop. */
static struct sley_gpu_errand *await_errand(struct sley_attachment *self)
{
    struct sley_servant *servant = &self->bridge.servant;
    sley_wait(&(struct sley_wait){
        .ready = expects_errand, .arg = self, .bell = &servant->bell, .patience = SLEY_WAIT_SLEEP});
    int64_t since_ns = sley_now_ns();
    struct sley_wait wait = {has_errand, .arg = self, .bell = &servant->bell,
                             .patience = self->comm->patience, .timeout_us = EAGER_US};
    while (sley_wait(&wait) != SLEY_OK) {
        int64_t nap_us = (sley_now_ns() - since_ns) / 1000 / NAP_SHARE;
        wait = (struct sley_wait){has_errand, .arg = self, .bell = &servant->bell,
                                  .patience = SLEY_WAIT_SLEEP,
                                  .timeout_us = sley_min(nap_us + 1, LONGEST_NAP_US)};
    }
    if (atomic_load(&servant->stopping))
        return NULL;
    struct sley_gpu_errand *errand = NULL;
    int64_t posted = __atomic_exchange_n(&self->board->errand, 0, __ATOMIC_SEQ_CST);
    memcpy(&errand, &posted, sizeof posted);
    return errand;
}

/* A failure is for good, and ends the thread. */
static void *serve(void *self)
{
    for (struct sley_gpu_errand *errand;
         (errand = await_errand(self)) && run_errand(errand) == SLEY_OK;)
        continue;
    return NULL;
}

sley_status sley_bridge_open(struct sley_attachment *self, char *pinned, int64_t bytes)
{
    self->bridge = (struct sley_bridge){
        .lock = PTHREAD_MUTEX_INITIALIZER, .pinned = pinned, .pinned_bytes = bytes};
    return sley_servant_start(&self->bridge.servant, "sley-gpu-bridge", serve, self);
}

static void free_errands(struct sley_gpu_errand *errand)
{
    for (struct sley_gpu_errand *next; errand; errand = next) {
        next = errand->next;
        free(errand);
    }
}

void sley_bridge_close(struct sley_attachment *self)
{
    struct sley_bridge *bridge = &self->bridge;
    sley_servant_stop(&bridge->servant);
    free_errands(bridge->first);
    free_errands(bridge->kept);
    if (bridge->scratch)
        sley_pages_free(bridge->scratch, bridge->scratch_bytes);
}

static void expect(struct sley_bridge *bridge, struct sley_gpu_errand *errand)
{
    pthread_mutex_lock(&bridge->lock);
    if (errand->kept) {
        errand->next = bridge->kept;
        bridge->kept = errand;
    } else {
        *(bridge->first ? &bridge->last->next : &bridge->first) = errand;
        bridge->last = errand;
    }
    pthread_mutex_unlock(&bridge->lock);
    atomic_fetch_add(&bridge->expected, 1);
    sley_bell_ring(&bridge->servant.bell);
}

/* If the launch fails, so does the communicator, and the errand stays until that goes. */
sley_status sley_bridge_submit(const struct sley_launch *launch, sley_errand_fn *run,
                               const void *payload, size_t bytes)
{
    struct sley_attachment *self = launch->self;
    struct sley_gpu_errand *errand = sley_alloc(sizeof *errand + bytes, "an operation on a GPU");
    if (!errand)
        return SLEY_ENOMEM;
    *errand = (struct sley_gpu_errand){
        run, self, launch->call, launch->timeout_us, launch->capture != 0, .bytes = bytes};
    if (bytes > 0)
        memcpy(errand->payload, payload, bytes);
    expect(&self->bridge, errand);
    int64_t timeout_us = launch->timeout_us;
    bool bounded = timeout_us > 0 && timeout_us < INT64_MAX - GRACE_US;
    struct sley_bridge_args args = {self->board, (intptr_t)errand,
                                    bounded ? timeout_us + GRACE_US : SLEY_TIMEOUT_NEVER};
    return self->gpu->launch(SLEY_KERNEL_BRIDGE, 1, self->threads, &args, launch->stream);
}

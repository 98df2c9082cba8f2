/* The thread grid. Each multiprocessor is a thread of the host, so blocks, and ranks, really run at
 * once, and those that do not fit wait. A block's threads are fibers, which change at a barrier or
 * when one polls. Its plain stores are held back until it releases or ends, as a GPU's may be. */
#include "inside.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define MAX_THREADS 1024
#define MAX_ARGUMENT 4096
#define STACK_BYTES (64 * 1024)
#define WRITTEN 4 /* allocations that a block's held stores may be in */

struct launch {
    const struct standin_kernel *kernel;
    unsigned blocks, threads;
    max_align_t argument[MAX_ARGUMENT / sizeof(max_align_t)];
};

struct grid {
    struct grid *next;
    const struct launch *launch;
    unsigned taken;
    sem_t ended;
};

struct fiber {
    void *resume[5];
    enum {
        RUNNABLE,
        POLLING,
        AT_BARRIER,
        ENDED
    } state;
    const int64_t *polled;
    struct standin_place place;
};

struct store {
    void *to;
    size_t bytes;
    char value[16];
};

struct multiprocessor {
    int device;
    const struct launch *launch;
    void *resume[5];
    struct fiber fibers[MAX_THREADS], *running;
    unsigned made;
    int votes, verdict;
    struct store *held;
    size_t held_count, held_room;
    const void *written[WRITTEN];
};

static struct gpu {
    pthread_cond_t has_work;
    struct grid *waiting;
    int started;
} gpus[STANDIN_DEVICES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local struct multiprocessor *self;

/* swapcontext() makes a system call at every switch, and these do not. */
static __attribute__((noinline)) void jump(void **to)
{
    __builtin_longjmp(to, 1);
}

static void save_and_jump(void **from, void **to)
{
    if (__builtin_setjmp(from) == 0)
        jump(to);
}

/* Called through pointers, or the compiler would keep values in registers that it sees no use of.
 */
static void (*volatile change)(void **from, void **to) = save_and_jump;

static void pause_as(int state)
{
    self->running->state = state;
    change(self->running->resume, self->resume);
}

static void fiber_main(void)
{
    for (;;) {
        pause_as(ENDED);
        self->launch->kernel->call(self->launch->argument);
    }
}

static void start_fiber(void)
{
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_size = STACK_BYTES;
    context.uc_stack.ss_sp = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    REQUIRE(context.uc_stack.ss_sp != MAP_FAILED, "cannot make a stack");
    makecontext(&context, fiber_main, 0);
    self->running = &self->fibers[self->made++];
    if (__builtin_setjmp(self->resume) == 0)
        setcontext(&context);
}

static void (*volatile make_fiber)(void) = start_fiber;

static void land_stores(void)
{
    for (size_t i = 0; i < self->held_count; i++)
        memcpy(self->held[i].to, self->held[i].value, self->held[i].bytes);
    self->held_count = 0;
    memset(self->written, 0, sizeof self->written);
}

static void *checked(const void *address, size_t bytes)
{
    REQUIRE(self, "the host called a kernel's function");
    REQUIRE((uintptr_t)address % bytes == 0, "%zu bytes at %p are misaligned", bytes, address);
    return resolve(self->device, address, bytes);
}

/* A block sees its own stores. */
void standin_load(void *value, const void *address, size_t bytes)
{
    const void *from = checked(address, bytes);
    const void *allocation = allocation_of(address);
    for (int i = 0; i < WRITTEN && allocation; i++) {
        if (self->written[i] == allocation)
            land_stores();
    }
    memcpy(value, from, bytes);
}

void standin_store(void *address, const void *value, size_t bytes)
{
    struct store store = {checked(address, bytes), bytes, {0}};
    const void *allocation = allocation_of(address);
    int i = 0;
    while (i < WRITTEN && self->written[i] && self->written[i] != allocation)
        i++;
    if (i == WRITTEN)
        land_stores();
    self->written[i % WRITTEN] = allocation;
    if (self->held_count == self->held_room) {
        self->held_room = 2 * self->held_room + 256;
        self->held = realloc(self->held, self->held_room * sizeof store);
        REQUIRE(self->held, "out of memory");
    }
    memcpy(store.value, value, bytes);
    self->held[self->held_count++] = store;
}

int64_t standin_load_word(const int64_t *address)
{
    const int64_t *word = checked(address, sizeof *address);
    if (self->running->polled == address)
        pause_as(POLLING);
    self->running->polled = address;
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

void standin_store_word(int64_t *address, int64_t value, bool release)
{
    if (release)
        land_stores();
    __atomic_store_n((int64_t *)checked(address, sizeof value), value, __ATOMIC_RELEASE);
}

int64_t standin_add_word(int64_t *address, int64_t value)
{
    land_stores();
    return __atomic_fetch_add((int64_t *)checked(address, sizeof value), value, __ATOMIC_ACQ_REL);
}

int64_t standin_now_ns(void)
{
    struct timespec now;
    pause_as(POLLING);
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

const struct standin_place *standin_whereabouts(void)
{
    return &self->running->place;
}

int standin_barrier(int vote)
{
    self->votes |= vote != 0;
    pause_as(AT_BARRIER);
    return self->verdict;
}

/* Run every thread that can run, and count them by the state that they are then in. */
static void run_round(unsigned *counts, bool backwards)
{
    unsigned threads = self->launch->threads;
    for (unsigned i = 0; i < threads; i++) {
        self->running = &self->fibers[backwards ? threads - 1 - i : i];
        if (self->running->state <= POLLING)
            change(self->resume, self->running->resume);
        counts[self->running->state]++;
    }
}

static void run_block(unsigned block)
{
    static _Thread_local unsigned rounds;
    const struct launch *launch = self->launch;
    while (self->made < launch->threads)
        make_fiber();
    for (unsigned t = 0; t < launch->threads; t++) {
        self->fibers[t].state = RUNNABLE;
        self->fibers[t].polled = NULL;
        self->fibers[t].place = (struct standin_place){
            {t, 0, 0}, {block, 0, 0}, {launch->threads, 1, 1}, {launch->blocks, 1, 1}};
    }
    for (unsigned idle = 0;;) {
        unsigned counts[ENDED + 1] = {0};
        run_round(counts, rounds++ % 3 == 0);
        if (counts[ENDED] == launch->threads)
            break;
        if (counts[POLLING] > 0) {
            if (++idle > 2)
                usleep(idle < 100 ? 4 * idle : 400);
            continue;
        }
        REQUIRE(counts[ENDED] == 0, "some of a block's threads ended while others met");
        for (unsigned t = 0; t < launch->threads; t++)
            self->fibers[t].state = RUNNABLE;
        self->verdict = self->votes;
        self->votes = 0;
        idle = 0;
    }
    land_stores();
}

static void *multiprocessor_main(void *arg)
{
    struct gpu *gpu = arg;
    self = allocate(sizeof *self);
    self->device = (int)(gpu - gpus);
    for (;;) {
        pthread_mutex_lock(&lock);
        while (!gpu->waiting)
            pthread_cond_wait(&gpu->has_work, &lock);
        struct grid *grid = gpu->waiting;
        self->launch = grid->launch;
        /* CUDA promises no order of blocks. */
        unsigned block = grid->launch->blocks - ++grid->taken;
        if (block == 0)
            gpu->waiting = grid->next;
        pthread_mutex_unlock(&lock);
        run_block(block);
        sem_post(&grid->ended);
    }
    return NULL;
}

static void run_grid(int device, const void *data)
{
    struct gpu *gpu = &gpus[device];
    struct grid grid = {.launch = data};
    sem_init(&grid.ended, 0, 0);
    pthread_mutex_lock(&lock);
    if (gpu->started == 0)
        pthread_cond_init(&gpu->has_work, NULL);
    for (pthread_t thread; gpu->started < STANDIN_MULTIPROCESSORS; gpu->started++)
        REQUIRE(pthread_create(&thread, NULL, multiprocessor_main, gpu) == 0, "cannot start a GPU");
    struct grid **link = &gpu->waiting;
    while (*link)
        link = &(*link)->next;
    *link = &grid;
    for (unsigned block = 0; block < grid.launch->blocks; block++)
        pthread_cond_signal(&gpu->has_work);
    pthread_mutex_unlock(&lock);
    for (unsigned ended = 0; ended < grid.launch->blocks;)
        ended += sem_wait(&grid.ended) == 0;
    sem_destroy(&grid.ended);
} // NOLINT(clang-analyzer-core.StackAddressEscape): whoever took its last block unlinked it

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function)
{
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = block_limit()};
    __atomic_store_n(&((struct standin_kernel *)function)->loaded[current_device()], true,
                     __ATOMIC_SEQ_CST);
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 blocks, dim3 threads, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    struct standin_kernel *kernel = (struct standin_kernel *)function;
    REQUIRE(blocks.y * blocks.z * threads.y * threads.z == 1 && shared_bytes == 0,
            "only flat grids are known");
    if (blocks.x == 0 || threads.x == 0 || (int)threads.x > block_limit() ||
        kernel->bytes > MAX_ARGUMENT)
        return cudaErrorInvalidConfiguration;
    load_lazily(&kernel->loaded[current_device()], stream);
    struct launch launch = {kernel, blocks.x, .threads = threads.x};
    memcpy(launch.argument, arguments[0], kernel->bytes);
    return enqueue(stream, run_grid, &launch, offsetof(struct launch, argument) + kernel->bytes);
}

/* Put, get, signal and wait for your own CUDA kernels, on a window in device memory.
 *
 * The rules are those of <sley/transfer.h> and <sley/signal.h>: remote memory is named by its
 * address in this rank's own copy, and a signal is an aligned int64_t that lands after the puts
 * before it. So a kernel and a call on a CUDA stream can signal each other. Nothing is checked.
 *
 * Unless it says otherwise, all the threads of a block call a function together, with the same
 * arguments. Needs compute capability 7.0, and links with nothing. Names that start with
 * sley_detail_ are no part of the API. */
#ifndef SLEY_DEVICE_CUH
#define SLEY_DEVICE_CUH

#include <sley/cuda.h>
#include <sley/signal.h>

/* For one thread: the clock, and words that other GPUs and the host also use. These are all the PTX
 * that there is, so a simulator can supply its own. */
#ifdef __CUDACC__
__device__ inline int64_t sley_device_now_ns()
{
    int64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__device__ inline int64_t sley_device_load(const int64_t *word)
{
    int64_t value;
    asm volatile("ld.relaxed.sys.b64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

__device__ inline int64_t sley_device_acquire(const int64_t *word)
{
    int64_t value;
    asm volatile("ld.acquire.sys.b64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

__device__ inline void sley_device_store(int64_t *word, int64_t value)
{
    asm volatile("st.relaxed.sys.b64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

__device__ inline void sley_device_release(int64_t *word, int64_t value)
{
    asm volatile("st.release.sys.b64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

/* Acquires and releases, and returns the old value. */
__device__ inline int64_t sley_device_add(int64_t *word, int64_t value)
{
    int64_t old;
    asm volatile("atom.acq_rel.sys.add.u64 %0, [%1], %2;"
                 : "=l"(old)
                 : "l"(word), "l"(value)
                 : "memory");
    return old;
}
#endif

__device__ inline int sley_detail_thread()
{
    return (int)(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
}

/* Paces one thread's spin. The word that tells of a failure lies across PCIe, so it is read only
 * when a wait has turned slow, and then once a millisecond. */
struct sley_detail_patience {
    unsigned spins = 0;
    int64_t since = 0, now = 0, next = 0;

    /* Call once a spin. True when it is time to look at the failure and the deadline. */
    __device__ bool due()
    {
        if (++spins % 32 != 0)
            return false;
        now = sley_device_now_ns();
        if (since == 0) {
            since = now;
            next = now + 1000000;
        }
        if (now < next)
            return false;
        next = now + 1000000;
        return true;
    }

    __device__ bool expired(int64_t timeout_us) const
    {
        return timeout_us > 0 && (now - since) / 1000 >= timeout_us;
    }
};

__device__ inline bool sley_detail_holds(int64_t signal, sley_compare compare, int64_t value)
{
    switch (compare) {
    case SLEY_EQ:
        return signal == value;
    case SLEY_NE:
        return signal != value;
    case SLEY_GT:
        return signal > value;
    case SLEY_GE:
        return signal >= value;
    case SLEY_LT:
        return signal < value;
    default:
        return signal <= value;
    }
}

/* For one thread: the place in `peer`'s copy that `own` has in this rank's. */
template <typename T>
__device__ inline T *sley_device_peer(const sley_device_window &window, T *own, int peer)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): __ldg() does not take pointers to pointers
    char *copy = (char *)__ldg((const unsigned long long *)&window.copies[peer]);
    return (T *)(copy + ((const char *)own - window.data));
}

template <typename Word>
__device__ inline void sley_detail_copy_words(char *dst, const char *src, size_t bytes)
{
    const size_t threads = blockDim.x * blockDim.y * blockDim.z;
    const size_t count = bytes / sizeof(Word);
    size_t i = sley_detail_thread();
    /* Several loads are in flight before the first store, since each may cross a link. */
    for (; i + 3 * threads < count; i += 4 * threads) {
        Word words[4];
        for (int j = 0; j < 4; j++)
            words[j] = __ldcv((const Word *)src + i + j * threads);
        for (int j = 0; j < 4; j++)
            __stcg((Word *)dst + i + j * threads, words[j]);
    }
    for (; i < count; i += threads)
        __stcg((Word *)dst + i, __ldcv((const Word *)src + i));
}

/* Copy between disjoint places in global memory. It is fastest where the two addresses differ by a
 * multiple of 16. The block may use `dst` once it returns. */
__device__ inline void sley_device_copy(void *dst, const void *src, size_t bytes)
{
    char *to = (char *)dst;
    const char *from = (const char *)src;
    const uintptr_t skew = (uintptr_t)to - (uintptr_t)from;
    const size_t width = skew % 16 == 0 ? 16 : skew % 4 == 0 ? 4 : 1;
    const size_t gap = (width - (uintptr_t)to % width) % width;
    const size_t head = gap < bytes ? gap : bytes;
    const size_t body = (bytes - head) / width * width;
    __syncthreads();
    sley_detail_copy_words<unsigned char>(to, from, head);
    if (width == 16)
        sley_detail_copy_words<uint4>(to + head, from + head, body);
    else if (width == 4)
        sley_detail_copy_words<unsigned>(to + head, from + head, body);
    const size_t done = width == 1 ? head : head + body;
    sley_detail_copy_words<unsigned char>(to + done, from + done, bytes - done);
    __syncthreads();
}

/* Copy `src`, in global memory, into `peer`'s `dst`. */
__device__ inline void sley_device_put(const sley_device_window &window, void *dst, const void *src,
                                       size_t bytes, int peer)
{
    sley_device_copy(sley_device_peer(window, (char *)dst, peer), src, bytes);
}

/* Copy `peer`'s `src` into `dst`, in global memory. */
__device__ inline void sley_device_get(const sley_device_window &window, void *dst, const void *src,
                                       size_t bytes, int peer)
{
    sley_device_copy(dst, sley_device_peer(window, (const char *)src, peer), bytes);
}

/* Change `peer`'s `signal`, once, after all that the block has put or stored. Adds from different
 * GPUs are atomic only over NVLink. */
__device__ inline void sley_device_signal(const sley_device_window &window, int64_t *signal,
                                          sley_signal_op op, int64_t value, int peer)
{
    __syncthreads();
    if (sley_detail_thread() != 0)
        return;
    if (op == SLEY_SIGNAL_ADD)
        sley_device_add(sley_device_peer(window, signal, peer), value);
    else
        sley_device_release(sley_device_peer(window, signal, peer), value);
}

/* sley_device_wait() for one thread. */
__device__ inline sley_status sley_device_thread_wait(const sley_device_window &window,
                                                      const int64_t *signal, sley_compare compare,
                                                      int64_t value, int64_t timeout_us)
{
    sley_detail_patience patience;
    while (!sley_detail_holds(sley_device_acquire(signal), compare, value)) {
        if (!patience.due())
            continue;
        if (int64_t failed = sley_device_load(window.failed))
            return (sley_status)failed;
        if (patience.expired(timeout_us == SLEY_TIMEOUT_DEFAULT ? window.timeout_us : timeout_us))
            return SLEY_ETIMEDOUT;
    }
    return SLEY_OK;
}

/* Give the whole block its first thread's status. */
__device__ inline sley_status sley_detail_share(sley_status status)
{
    __shared__ sley_status shared;
    __syncthreads();
    if (sley_detail_thread() == 0)
        shared = status;
    __syncthreads();
    return shared;
}

/* Wait until this rank's `signal` compares so with `value`. Gives the communicator's failure if it
 * has one, or SLEY_ETIMEDOUT, after which nothing else has failed. */
__device__ inline sley_status sley_device_wait(const sley_device_window &window,
                                               const int64_t *signal, sley_compare compare,
                                               int64_t value, int64_t timeout_us)
{
    sley_status status = SLEY_OK;
    if (sley_detail_thread() == 0)
        status = sley_device_thread_wait(window, signal, compare, value, timeout_us);
    return sley_detail_share(status);
}

/* The signals that a gate of `ranks` takes. */
#define SLEY_DEVICE_GATE_SIGNALS(ranks) ((ranks) + 2)

/* sley_device_gate() for the first thread of a block. */
__device__ inline sley_status sley_detail_thread_gate(const sley_device_window &window,
                                                      int64_t *signals, int64_t timeout_us)
{
    int64_t *arrived = signals + window.ranks;
    int64_t *passed = arrived + 1; /* rounds so far, or a failure negated */
    int64_t round = sley_device_acquire(passed);
    sley_status status = SLEY_OK;
    if (round < 0)
        return (sley_status)-round;
    if (sley_device_add(arrived, 1) + 1 < (int64_t)gridDim.x * gridDim.y * gridDim.z) {
        status = sley_device_thread_wait(window, passed, SLEY_NE, round, timeout_us);
        round = sley_device_load(passed);
        return round < 0 ? (sley_status)-round : status;
    }
    sley_device_store(arrived, 0);
    for (int peer = 0; peer < window.ranks; peer++)
        sley_device_release(sley_device_peer(window, signals + window.rank, peer), round + 1);
    for (int peer = 0; peer < window.ranks && status == SLEY_OK; peer++)
        status = sley_device_thread_wait(window, signals + peer, SLEY_GT, round, timeout_us);
    sley_device_release(passed, status == SLEY_OK ? round + 1 : -(int64_t)status);
    return status;
}

/* Return once every block of every rank has arrived; what any of them put or stored is then visible
 * to all. A rank's last block alone signals the other ranks, and then releases its fellows.
 *
 * `signals` start at zero, lie at the same place on every rank, and serve only this gate, in any
 * number of kernels. All the blocks must fit on their GPUs at once. A gate that has failed stays
 * so. */
__device__ inline sley_status sley_device_gate(const sley_device_window &window, int64_t *signals,
                                               int64_t timeout_us)
{
    sley_status status = SLEY_OK;
    __syncthreads();
    if (sley_detail_thread() == 0)
        status = sley_detail_thread_gate(window, signals, timeout_us);
    return sley_detail_share(status);
}

#endif

/* Fences. GCC refuses atomic_thread_fence() under ThreadSanitizer, but not the older spelling. */
#ifndef SLEY_BASE_FENCE_H
#define SLEY_BASE_FENCE_H

#include <stdatomic.h>

/* Every core sees this thread's earlier stores before it does anything later. */
static inline void sley_fence_all(void)
{
    __sync_synchronize();
}

/* A thread that acquires one of this thread's later stores sees its earlier ones. Free on x86. */
static inline void sley_fence_release(void)
{
#if defined(__SANITIZE_THREAD__)
    sley_fence_all();
#else
    atomic_thread_fence(memory_order_release);
#endif
}

#endif

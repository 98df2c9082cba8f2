/* Devices, contexts, streams, events and memory. */
#ifndef SLEY_CANN_ACL_RT_H
#define SLEY_CANN_ACL_RT_H

#include <acl/acl_base.h>

#define ACL_EVENT_SYNC 0x1U
#define ACL_EVENT_TIME_LINE 0x2U

typedef enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST = 0,
    ACL_MEMCPY_HOST_TO_DEVICE = 1,
    ACL_MEMCPY_DEVICE_TO_HOST = 2,
    ACL_MEMCPY_DEVICE_TO_DEVICE = 3
} aclrtMemcpyKind;

typedef enum aclrtMemMallocPolicy {
    ACL_MEM_MALLOC_HUGE_FIRST = 0,
    ACL_MEM_MALLOC_HUGE_ONLY = 1,
    ACL_MEM_MALLOC_NORMAL_ONLY = 2
} aclrtMemMallocPolicy;

typedef enum aclrtEventRecordedStatus {
    ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
    ACL_EVENT_RECORDED_STATUS_COMPLETE = 1
} aclrtEventRecordedStatus;

/* A device is a rank's share of the CPU; SLEY_CANN_DEVICES gives their number. Setting one makes
 * its default context current on this thread. That context lasts until each aclrtSetDevice() has
 * had its aclrtResetDevice(), from any thread. */
SLEY_CANN_API aclError aclrtGetDeviceCount(uint32_t *count);
SLEY_CANN_API aclError aclrtSetDevice(int32_t deviceId);
SLEY_CANN_API aclError aclrtGetDevice(int32_t *deviceId);
SLEY_CANN_API aclError aclrtResetDevice(int32_t deviceId);

/* Wait for every stream of the current device, and return the first failure. */
SLEY_CANN_API aclError aclrtSynchronizeDevice(void);

/* A new context becomes current. Threads may share one. */
SLEY_CANN_API aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId);
SLEY_CANN_API aclError aclrtDestroyContext(aclrtContext context);
SLEY_CANN_API aclError aclrtSetCurrentContext(aclrtContext context);
SLEY_CANN_API aclError aclrtGetCurrentContext(aclrtContext *context);

/* Wherever a stream is taken, NULL is the current context's default stream. Destroying a stream
 * waits for its work. */
SLEY_CANN_API aclError aclrtCreateStream(aclrtStream *stream);
SLEY_CANN_API aclError aclrtDestroyStream(aclrtStream stream);

/* These return the first failure of the queued work, once; the work behind it was skipped. The
 * timeout is in milliseconds, or -1 for none. */
SLEY_CANN_API aclError aclrtSynchronizeStream(aclrtStream stream);
SLEY_CANN_API aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout);

/* A wait takes the record that the event has when the call is made; with none, it is over. */
SLEY_CANN_API aclError aclrtCreateEvent(aclrtEvent *event);
SLEY_CANN_API aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag);
SLEY_CANN_API aclError aclrtDestroyEvent(aclrtEvent event);
SLEY_CANN_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
SLEY_CANN_API aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);
SLEY_CANN_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
SLEY_CANN_API aclError aclrtSynchronizeEvent(aclrtEvent event);
SLEY_CANN_API aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status);
SLEY_CANN_API aclError aclrtEventElapsedTime(float *ms, aclrtEvent start, aclrtEvent end);

/* Freeing never waits: a block that queued work uses goes once that work has ended. */
SLEY_CANN_API aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy policy);
SLEY_CANN_API aclError aclrtFree(void *devPtr);
SLEY_CANN_API aclError aclrtMallocHost(void **hostPtr, size_t size);
SLEY_CANN_API aclError aclrtFreeHost(void *hostPtr);

/* The plain forms act at once, and wait for no stream. */
SLEY_CANN_API aclError aclrtMemcpy(void *dst, size_t dstMax, const void *src, size_t count,
                                   aclrtMemcpyKind kind);
SLEY_CANN_API aclError aclrtMemset(void *dst, size_t dstMax, int32_t value, size_t count);
SLEY_CANN_API aclError aclrtMemcpyAsync(void *dst, size_t dstMax, const void *src, size_t count,
                                        aclrtMemcpyKind kind, aclrtStream stream);
SLEY_CANN_API aclError aclrtMemsetAsync(void *dst, size_t dstMax, int32_t value, size_t count,
                                        aclrtStream stream);

#endif

#include "device.h"

#include <pthread.h>
#include <stdatomic.h>

enum phase {
    FRESH,
    INITIALIZED,
    FINALIZED
};

struct device {
    aclrtContext default_context;
    int64_t users; /* calls of aclrtSetDevice() not yet undone */
};

static _Atomic enum phase phase;
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static struct device devices[SLEY_MAX_RANKS];
static _Thread_local aclrtContext current;

aclError aclInit(const char *configPath)
{
    (void)configPath;
    sley_status st = sley_settings_check();
    if (st != SLEY_OK)
        return cann_acl_error(st);
    if (atomic_exchange(&phase, INITIALIZED) == INITIALIZED)
        return CANN_FAIL(ACL_ERROR_REPEAT_INITIALIZE, "aclInit has already been called");
    return ACL_SUCCESS;
}

aclError aclFinalize(void)
{
    enum phase was = INITIALIZED;
    if (atomic_compare_exchange_strong(&phase, &was, FINALIZED))
        return ACL_SUCCESS;
    if (was == FRESH)
        return CANN_FAIL(ACL_ERROR_UNINITIALIZE, "aclInit has not been called");
    return CANN_FAIL(ACL_ERROR_REPEAT_FINALIZE, "aclFinalize has already been called");
}

static int32_t device_count(void)
{
    return (int32_t)sley_setting_find("SLEY_CANN_DEVICES")->number;
}

aclError cann_device_check(int32_t device)
{
    if (device >= 0 && device < device_count())
        return ACL_SUCCESS;
    return CANN_FAIL(ACL_ERROR_INVALID_DEVICE,
                     "the device is %d; it must be 0 to %d (SLEY_CANN_DEVICES sets their number)",
                     device, device_count() - 1);
}

aclError aclrtGetDeviceCount(uint32_t *count)
{
    if (CANN_MISSING(count))
        return ACL_ERROR_INVALID_PARAM;
    *count = (uint32_t)device_count();
    return ACL_SUCCESS;
}

static void finish_context(void *object)
{
    struct cann_context *context = object;
    cann_destroy(atomic_load(&context->default_stream), CANN_STREAM, NULL);
}

static aclrtContext new_context(int32_t device, bool is_default)
{
    struct cann_context *context = cann_new(CANN_CONTEXT, sizeof *context, finish_context);
    if (!context)
        return NULL;
    context->device = device;
    context->is_default = is_default;
    return cann_publish(context);
}

struct cann_context *cann_context_hold(void)
{
    struct cann_context *context = cann_hold(current, CANN_CONTEXT, NULL);
    if (!context)
        sley_fail(SLEY_EINVAL, "%s; call aclrtSetDevice or aclrtSetCurrentContext",
                  current ? "this thread's context was destroyed" : "this thread has no device");
    return context;
}

aclError aclrtSetDevice(int32_t deviceId)
{
    aclError error = cann_device_check(deviceId);
    if (error != ACL_SUCCESS)
        return error;
    struct device *device = &devices[deviceId];
    pthread_mutex_lock(&devices_lock);
    if (device->users == 0)
        device->default_context = new_context(deviceId, true);
    if (device->default_context) {
        device->users++;
        current = device->default_context;
    } else {
        error = ACL_ERROR_BAD_ALLOC;
    }
    pthread_mutex_unlock(&devices_lock);
    return error;
}

aclError aclrtResetDevice(int32_t deviceId)
{
    aclError error = cann_device_check(deviceId);
    if (error != ACL_SUCCESS)
        return error;
    struct device *device = &devices[deviceId];
    pthread_mutex_lock(&devices_lock);
    aclrtContext unused =
        device->users > 0 && --device->users == 0 ? device->default_context : NULL;
    pthread_mutex_unlock(&devices_lock);
    /* Outside the lock, as it waits for the default stream. */
    cann_destroy(unused, CANN_CONTEXT, NULL);
    return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t *deviceId)
{
    if (CANN_MISSING(deviceId))
        return ACL_ERROR_INVALID_PARAM;
    struct cann_context *context = cann_context_hold();
    if (!context)
        return ACL_ERROR_RT_CONTEXT_NULL;
    *deviceId = context->device;
    cann_release(context);
    return ACL_SUCCESS;
}

aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId)
{
    if (CANN_MISSING(context))
        return ACL_ERROR_INVALID_PARAM;
    aclError error = cann_device_check(deviceId);
    if (error != ACL_SUCCESS)
        return error;
    aclrtContext made = new_context(deviceId, false);
    if (!made)
        return ACL_ERROR_BAD_ALLOC;
    *context = current = made;
    return ACL_SUCCESS;
}

aclError aclrtDestroyContext(aclrtContext context)
{
    struct cann_context *held = cann_hold(context, CANN_CONTEXT, "context");
    if (!held)
        return ACL_ERROR_INVALID_PARAM;
    sley_status st = held->is_default
                         ? CANN_INVALID("context is a device's default; aclrtResetDevice ends it")
                         : cann_close(held, "context");
    cann_release(held);
    return cann_acl_error(st);
}

aclError aclrtSetCurrentContext(aclrtContext context)
{
    struct cann_context *held = cann_hold(context, CANN_CONTEXT, "context");
    if (!held)
        return ACL_ERROR_INVALID_PARAM;
    current = context;
    cann_release(held);
    return ACL_SUCCESS;
}

aclError aclrtGetCurrentContext(aclrtContext *context)
{
    if (CANN_MISSING(context))
        return ACL_ERROR_INVALID_PARAM;
    int32_t device;
    aclError error = aclrtGetDevice(&device);
    if (error == ACL_SUCCESS)
        *context = current;
    return error;
}

/* Devices, contexts, streams, events, memory and descriptors. */
#include "harness.h"

#include <pthread.h>
#include <string.h>

#define BAD ACL_ERROR_INVALID_PARAM

static void init_and_finalize_pair_up(void **state)
{
    (void)state;
    REFUSED(aclFinalize(), ACL_ERROR_UNINITIALIZE, "aclInit");
    OK(aclInit(NULL));
    REFUSED(aclInit("acl.json"), ACL_ERROR_REPEAT_INITIALIZE, "already");
    OK(aclFinalize());
    REFUSED(aclFinalize(), ACL_ERROR_REPEAT_FINALIZE, "already");
    OK(aclInit(NULL));
}

static void *adopt_context(void *context)
{
    int32_t device;
    aclrtStream stream;
    void *block;
    CHECK(strcmp(aclGetRecentErrMsg(), "") == 0);
    REFUSED(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL, "no device");
    REFUSED(aclrtCreateStream(&stream), ACL_ERROR_RT_CONTEXT_NULL, "no device");
    REFUSED(aclrtSynchronizeStream(NULL), ACL_ERROR_RT_CONTEXT_NULL, "no device");
    REFUSED(aclrtMalloc(&block, 8, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_RT_CONTEXT_NULL, "no dev");
    OK(aclrtSetCurrentContext(context));
    OK(aclrtGetDevice(&device));
    CHECK(device == 5);
    return NULL;
}

static void contexts_are_per_thread(void **state)
{
    (void)state;
    uint32_t count;
    int32_t device;
    aclrtContext by_default;
    aclrtContext made;
    aclrtContext seen;
    OK(aclrtGetDeviceCount(&count));
    assert_int_equal(count, 16);
    REFUSED(aclrtSetDevice(16), ACL_ERROR_INVALID_DEVICE, "SLEY_CANN_DEVICES");
    REFUSED(aclrtCreateContext(&made, -1), ACL_ERROR_INVALID_DEVICE, "is -1");
    OK(aclrtSetDevice(3));
    OK(aclrtSetDevice(3));
    OK(aclrtGetCurrentContext(&by_default));
    REFUSED(aclrtDestroyContext(by_default), BAD, "aclrtResetDevice");
    OK(aclrtCreateContext(&made, 5));
    OK(aclrtGetCurrentContext(&seen));
    assert_ptr_equal(seen, made);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, adopt_context, made), 0);
    pthread_join(thread, NULL);
    OK(aclrtDestroyContext(made));
    REFUSED(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL, "destroyed");
    REFUSED(aclrtSetCurrentContext(made), BAD, "destroyed");
    OK(aclrtResetDevice(5));
    OK(aclrtResetDevice(3));
    OK(aclrtSetCurrentContext(by_default));
    OK(aclrtResetDevice(3));
    REFUSED(aclrtSetCurrentContext(by_default), BAD, "destroyed");
}

static void memory_is_checked(void **state)
{
    (void)state;
    char text[8] = "abcdefg";
    void *host;
    char *block = on_device(text, 8);
    OK(aclrtMemset(block + 2, 6, 'x', 2));
    OK(aclrtMemcpy(text, 8, block, 8, ACL_MEMCPY_DEVICE_TO_HOST));
    assert_string_equal(text, "abxxefg");
    OK(aclrtMemcpy(NULL, 0, NULL, 0, ACL_MEMCPY_HOST_TO_DEVICE));
    REFUSED(aclrtMemcpy(block, 7, text, 8, ACL_MEMCPY_HOST_TO_DEVICE), BAD, "dstMax, which is 7");
    REFUSED(aclrtMemsetAsync(block, 7, 0, 8, NULL), BAD, "count is 8");
    REFUSED(aclrtMemcpy(block, 8, NULL, 8, ACL_MEMCPY_HOST_TO_DEVICE), BAD, "src needs 8 bytes");
    REFUSED(aclrtMemcpy(block, 8, text, 8, (aclrtMemcpyKind)9), BAD, "kind is 9");
    REFUSED(aclrtMemset(block + 1, 8, 0, 8), BAD, "ends after 7");
    REFUSED(aclrtMalloc(&host, SIZE_MAX / 4, ACL_MEM_MALLOC_HUGE_FIRST),
            ACL_ERROR_RT_MEMORY_ALLOCATION, "bytes needed");

    OK(aclrtMallocHost(&host, 100));
    REFUSED(aclrtFree(host), BAD, "not a block from aclrtMalloc");
    REFUSED(aclrtFree(block + 1), BAD, "not a block");
    OK(aclrtFreeHost(host));
    OK(aclrtFree(block));
    OK(aclrtFree(NULL));
    REFUSED(aclrtFree(block), BAD, "already been freed");
    REFUSED(aclrtMemset(block, 8, 0, 8), BAD, "has been freed");
    for (size_t i = 0; i < 600; i++)
        OK(aclrtFree(on_device(NULL, i * i * 10)));
}

static void freeing_spares_queued_work(void **state)
{
    struct rank *pair = *state;
    size_t bytes = (size_t)3 << 20;
    char seen = 0;
    char *block = on_device(NULL, bytes);
    assert_int_equal((uintptr_t)block % (2 << 20), 0);
    OK(aclrtMemset(block, bytes, 7, bytes));
    gate_close(pair, pair[0].stream);
    OK(aclrtMemcpyAsync(&seen, 1, block + bytes - 1, 1, ACL_MEMCPY_DEVICE_TO_HOST, pair[0].stream));
    OK(aclrtFree(block));
    gate_open(pair);
    OK(aclrtSynchronizeStream(pair[0].stream));
    assert_int_equal(seen, 7);
}

static void events_order_streams(void **state)
{
    struct rank *pair = *state;
    char first = 0;
    char second = 0;
    float ms = 0;
    aclrtEvent start;
    aclrtEvent end;
    aclrtEventRecordedStatus status;
    OK(aclrtSetCurrentContext(pair[0].context));
    OK(aclrtCreateEvent(&start));
    REFUSED(aclrtCreateEventWithFlag(&end, 0x40), BAD, "flag is 0x40");
    OK(aclrtCreateEventWithFlag(&end, ACL_EVENT_TIME_LINE));
    OK(aclrtRecordEvent(start, pair[0].stream));
    OK(aclrtSynchronizeEvent(start));
    gate_close(pair, pair[0].stream);
    OK(aclrtMemsetAsync(&first, 1, 9, 1, pair[0].stream));
    OK(aclrtRecordEvent(end, pair[0].stream));
    OK(aclrtStreamWaitEvent(NULL, end));
    OK(aclrtMemcpyAsync(&second, 1, &first, 1, ACL_MEMCPY_HOST_TO_HOST, NULL));

    REFUSED(aclrtSynchronizeStreamWithTimeout(NULL, 20), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "still");
    REFUSED(aclrtSynchronizeStreamWithTimeout(NULL, 0), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "still");
    REFUSED(aclrtSynchronizeStreamWithTimeout(NULL, -2), BAD, "timeout is -2");
    REFUSED(aclrtEventElapsedTime(&ms, start, end), BAD, "not reached");
    OK(aclrtQueryEventStatus(end, &status));
    assert_int_equal(status, ACL_EVENT_RECORDED_STATUS_NOT_READY);

    gate_open(pair);
    OK(aclrtSynchronizeDevice());
    assert_int_equal(second, 9);
    OK(aclrtQueryEventStatus(end, &status));
    assert_int_equal(status, ACL_EVENT_RECORDED_STATUS_COMPLETE);
    OK(aclrtEventElapsedTime(&ms, start, end));
    assert_true(ms >= 20 && ms < 600000);
    OK(aclrtResetEvent(end, NULL));
    OK(aclrtQueryEventStatus(end, &status));
    assert_int_equal(status, ACL_EVENT_RECORDED_STATUS_NOT_READY);
    OK(aclrtDestroyEvent(start));
    OK(aclrtDestroyEvent(end));
    REFUSED(aclrtRecordEvent(end, NULL), BAD, "event was destroyed");
}

static void stale_and_foreign_handles_are_refused(void **state)
{
    struct rank *pair = *state;
    aclrtStream stale;
    OK(aclrtCreateStream(&stale));
    OK(aclrtDestroyStream(stale));
    for (int i = 0; i < 20; i++) {
        aclrtStream next;
        OK(aclrtCreateStream(&next));
        REFUSED(aclrtSynchronizeStream(stale), BAD, "stream was destroyed");
        REFUSED(aclrtDestroyStream(stale), BAD, "stream was destroyed");
        OK(aclrtDestroyStream(next));
    }
    REFUSED(aclrtSynchronizeStream(pair->context), BAD, "not a stream");
    REFUSED(aclrtSynchronizeStream(&stale), BAD, "not a stream");
    REFUSED(aclrtDestroyStream(NULL), BAD, "stream is NULL");
    REFUSED(aclrtCreateStream(NULL), BAD, "stream is NULL");
}

static void a_list_owns_its_tensors(void **state)
{
    (void)state;
    aclTensor *tensors[] = {TENSOR(NULL, ACL_BF16, 2, 3), TENSOR(NULL, ACL_INT4, 0), NULL};
    tensors[2] = tensors[0];
    aclTensorList *list = aclCreateTensorList((const aclTensor *const *)tensors, 3);
    aclIntArray *array = aclCreateIntArray(NULL, 0);
    OK(aclDestroyTensorList(list));
    OK(aclDestroyIntArray(array));
    REFUSED(aclDestroyTensor(tensors[1]), ACLNN_ERR_PARAM_INVALID, "with its list");
    REFUSED(aclDestroyTensorList(list), ACLNN_ERR_PARAM_INVALID, "destroyed");
    REFUSED(aclDestroyIntArray(array), ACLNN_ERR_PARAM_INVALID, "destroyed");
    OK(aclDestroyTensorList(NULL));
}

static aclTensor *try_tensor(const int64_t *dims, uint64_t ndims, const int64_t *strides)
{
    return aclCreateTensor(dims, ndims, ACL_FLOAT, strides, 0, ACL_FORMAT_ND, NULL, 0, NULL);
}

static void bad_descriptors_are_null(void **state)
{
    (void)state;
    REFUSED(try_tensor(DIMS(2, -1), NULL), NULL, "dims[1] is -1");
    REFUSED(try_tensor(DIMS(1, 1, 1, 1, 1, 1, 1, 1, 1), NULL), NULL, "ndims is 9");
    REFUSED(try_tensor(NULL, 2, NULL), NULL, "dims is NULL");
    REFUSED(try_tensor(DIMS(INT64_MAX, 2), NULL), NULL, "overflows");
    REFUSED(try_tensor(DIMS(3), (int64_t[]){INT64_MIN}), NULL, "overflows");
    REFUSED(aclCreateTensorList(NULL, 1), NULL, "is NULL");
    REFUSED(aclCreateIntArray((int64_t[]){1}, UINT64_MAX), NULL, "at most");
    assert_int_equal(aclDataTypeSize(ACL_BF16), 2);
    assert_int_equal(aclDataTypeSize(ACL_COMPLEX128), 16);
    assert_int_equal(aclDataTypeSize(ACL_DT_UNDEFINED), 0);
}

static void *churn_descriptors(void *arg)
{
    for (int round = 0; round < 10; round++) {
        aclTensor *tensors[2500];
        for (int i = 0; i < 2500; i++)
            tensors[i] = TENSOR(arg, ACL_INT8, i);
        for (int i = 0; i < 2500; i++) {
            OK(aclDestroyTensor(tensors[i]));
            CHECK(aclDestroyTensor(tensors[i]) == ACLNN_ERR_PARAM_INVALID);
        }
    }
    return NULL;
}

static void threads_never_share_a_handle(void **state)
{
    (void)state;
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn_descriptors, NULL), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(init_and_finalize_pair_up),
        cmocka_unit_test(contexts_are_per_thread),
        PAIR_TEST(memory_is_checked),
        PAIR_TEST(freeing_spares_queued_work),
        PAIR_TEST(events_order_streams),
        PAIR_TEST(stale_and_foreign_handles_are_refused),
        cmocka_unit_test(a_list_owns_its_tensors),
        cmocka_unit_test(bad_descriptors_are_null),
        cmocka_unit_test(threads_never_share_a_handle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

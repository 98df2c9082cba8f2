/* With no GPU back end, its calls say so and all else works. This needs no toolkit. */
#include "support/ranks.h"

static void goes_on_without(sley_comm *comm, void *arg)
{
    (void)arg;
    int value = 1;
    sley_stream *stream = NULL;
    CHECK_FAILS(sley_cuda_device_count(&value), SLEY_EUNSUPPORTED, "no GPU back end");
    CHECK_FAILS(sley_comm_attach_cuda(comm, 0, NULL), SLEY_EUNSUPPORTED, "no GPU back end");
    CHECK(sley_comm_cuda_device(comm) == -1 && sley_comm_cuda_device(NULL) == -1);
    CHECK(sley_pointer_memory(&value, NULL) == SLEY_MEMORY_HOST);
    CHECK_OK(sley_stream_wrap_cuda(&stream, NULL, 0));
    CHECK_FAILS(sley_allreduce(comm, &value, &value, 1, SLEY_I32, SLEY_SUM, stream), SLEY_EINVAL,
                "sley_comm_attach_cuda");
    CHECK_FAILS(sley_stream_wait(stream, 0), SLEY_EUNSUPPORTED, "no GPU back end");
    sley_stream_destroy(stream);
    CHECK_OK(sley_allreduce(comm, &value, &value, 1, SLEY_I32, SLEY_SUM, NULL));
    CHECK(value == 2);
}

static void ranks_go_on_without_a_module(void **state)
{
    (void)state;
    run_threads(2, NULL, goes_on_without, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranks_go_on_without_a_module)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

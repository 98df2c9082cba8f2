/* Two collectives are queued on a stream, and the caller is free until it waits.
 *
 *     $ cc stream.c $(pkg-config --cflags --libs sley) -o stream
 *     $ sley run -n 2 ./stream */
#include "../check.h"

int main(void)
{
    sley_comm *comm;
    check(sley_comm_init_env(&comm, NULL));
    float sum = 1;

    sley_stream *stream;
    check(sley_stream_create(&stream, NULL));
    check(sley_allreduce(comm, &sum, &sum, 1, SLEY_F32, SLEY_SUM, stream));
    check(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, stream));

    sley_status status;
    while ((status = sley_stream_wait(stream, 1000000)) == SLEY_EPENDING)
        puts("still working");
    check(status);
    sley_stream_destroy(stream);

    expect(sum == (float)sley_comm_size(comm));
    printf("rank %d: the sum is %g\n", sley_comm_rank(comm), sum);
    sley_comm_destroy(comm);
    return 0;
}

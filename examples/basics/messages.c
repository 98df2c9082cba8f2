/* Messages between ranks: blocking, posted, and in a group.
 *
 *     $ cc messages.c $(pkg-config --cflags --libs sley) -o messages
 *     $ sley run -n 3 ./messages */
#include "../check.h"

enum {
    REPORT,
    POSTED,
    GROUPED
}; /* tags */

static void report_to_rank_0(sley_comm *comm, int rank, int n)
{
    int32_t value = rank;
    if (rank != 0) {
        check(sley_send(comm, &value, 1, SLEY_I32, 0, REPORT, NULL));
    } else {
        for (int i = 1; i < n; i++) {
            int sender;
            check(sley_recv_any(comm, &value, &sender, 1, SLEY_I32, REPORT, NULL));
            expect(value == sender);
        }
    }
}

static void pass_on_by_post(sley_comm *comm, int32_t out, int next, int previous)
{
    int32_t in = -1;
    sley_posted *post;
    check(sley_post_recv(&post, comm, &in, 1, SLEY_I32, previous, POSTED));
    check(sley_send(comm, &out, 1, SLEY_I32, next, POSTED, NULL));
    check(sley_posted_wait(post, NULL, SLEY_TIMEOUT_DEFAULT));
    sley_posted_destroy(post);
    expect(in == previous);
}

static void pass_on_in_group(sley_comm *comm, int32_t out, int next, int previous)
{
    int32_t in = -1;
    check(sley_group_start());
    check(sley_send(comm, &out, 1, SLEY_I32, next, GROUPED, NULL));
    check(sley_recv(comm, &in, 1, SLEY_I32, previous, GROUPED, NULL));
    check(sley_group_end());
    expect(in == previous);
}

int main(void)
{
    sley_comm *comm;
    check(sley_comm_init_env(&comm, NULL));
    int rank = sley_comm_rank(comm);
    int n = sley_comm_size(comm);
    report_to_rank_0(comm, rank, n);
    pass_on_by_post(comm, rank, (rank + 1) % n, (rank + n - 1) % n);
    pass_on_in_group(comm, rank, (rank + 1) % n, (rank + n - 1) % n);
    printf("rank %d: every message has arrived\n", rank);
    check(sley_comm_finalize(comm));
    sley_comm_destroy(comm);
    return 0;
}

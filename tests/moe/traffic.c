/* A token crosses the network once a host. This stands in front of a rank's transport, to count. */
#include "trip.h"

#include "comm/comm.h"

#include <string.h>

#define RANKS 8
#define TOKENS 50
#define WIDTH 4096

/* Only a rank's own thread sends. */
static _Thread_local struct sley_transport original;
static _Thread_local int64_t sent[RANKS];

static sley_status count_put(struct sley_transport *self, struct sley_remote dst, const void *src,
                             size_t bytes)
{
    sent[dst.peer] += (int64_t)bytes;
    return original.put(self, dst, src, bytes);
}

static sley_status count_post(struct sley_transport *self, const struct sley_post *post)
{
    sent[post->dst.peer] += (int64_t)post->bytes;
    return original.post(self, post);
}

static int tokens_for_host(const struct batch *batch, const sley_comm *comm, int host)
{
    int tokens = 0;
    for (int token = 0; token < TOKENS; token++) {
        bool wanted = false;
        for (int choice = 0; choice < batch->top_k; choice++) {
            int expert = batch_id(batch, comm->rank, token, choice);
            wanted |= sley_comm_host_of(comm, batch_holder(batch, comm->rank, expert)) == host;
        }
        tokens += wanted;
    }
    return tokens;
}

static void count_dispatch(sley_comm *comm, const struct batch *batch, int64_t token_bytes)
{
    struct trip *trip = trip_create(comm, batch);
    memset(sent, 0, sizeof sent);
    CHECK_OK(sley_moe_dispatch(trip->route, &trip->dispatch, NULL));
    trip_check_rows(trip);
    for (int host = 0; host < sley_comm_hosts(comm); host++) {
        int64_t bytes = 0;
        for (int local = 0; local < sley_comm_local_size(comm, host); local++)
            bytes += sent[sley_comm_rank_at(comm, host, local)];
        bool own = host == sley_comm_host_of(comm, comm->rank);
        int64_t needed = own ? 0 : tokens_for_host(batch, comm, host) * token_bytes;
        /* The routing takes less than one more token. */
        CHECK(bytes >= needed && bytes < needed + token_bytes);
    }
    trip_destroy(trip);
}

static void count_traffic(sley_comm *comm, void *arg)
{
    (void)arg;
    CHECK(sley_comm_hosts(comm) == 3);
    original = *comm->transport;
    comm->transport->put = count_put;
    comm->transport->post = count_post;
    struct batch batch = batch_plain(comm, TOKENS, 4, WIDTH);
    batch.dtype = SLEY_F32;
    count_dispatch(comm, &batch, WIDTH * sizeof(float));
    batch.quantized = batch.int8_rows = true;
    count_dispatch(comm, &batch, WIDTH + SLEY_LINE); /* the line has the scale */
}

static void a_token_goes_once_to_each_host_that_wants_it(void **state)
{
    (void)state;
    run_threads(RANKS, NULL, count_traffic, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_goes_once_to_each_host_that_wants_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

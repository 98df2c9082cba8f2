/* Stragglers through the API, and a record dumped on request. */
#include "support/peers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DELAY 0.2
#define DELAY_NS (DELAY * 1e9)

static sley_lag_info lag_of(sley_comm *comm, int rank, sley_lag_scope scope)
{
    sley_lag_info info = {.size = sizeof info};
    CHECK_OK(sley_comm_get_lag(comm, &info, rank, scope));
    return info;
}

/* Rank `first` comes to the next call at once, a second rank when that one waits, and rank `late`
 * long after both. */
static void come_in_turn(const sley_comm *comm, int first, int late, bool among)
{
    int rank = sley_comm_rank(comm);
    line_up();
    if (rank == first)
        return;
    int ahead = rank == late ? 3 - first - late : first;
    if (!among)
        await_entry(comm, ahead);
    await_record(comm, ahead, among ? WAITS_IN("barrier") : WAITS_IN("collective"));
    sleep_seconds(rank == late ? DELAY : 0);
}

/* Rank 1 is late for two collectives, rank 2 for a barrier, and rank 0 for a member barrier. */
static void be_late_in_turn(sley_comm *comm, void *arg)
{
    (void)arg;
    int32_t word = 0;
    for (int round = 0; round < 2; round++) {
        come_in_turn(comm, 0, 1, false);
        CHECK_OK(sley_allreduce(comm, &word, &word, 1, SLEY_I32, SLEY_SUM, NULL));
    }
    come_in_turn(comm, 1, 2, false);
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    come_in_turn(comm, 1, 0, true);
    CHECK_OK(sley_barrier_among(comm, (const int[]){0, 1, 2}, 3, SLEY_TIMEOUT_DEFAULT, NULL));
    line_up();

    sley_lag_info late = lag_of(comm, 1, SLEY_LAG_COLLECTIVES);
    CHECK(late.late_arrivals == 2 && late.lag_ns > DELAY_NS && late.worst_lag_ns < late.lag_ns);
    CHECK(lag_of(comm, 0, SLEY_LAG_COLLECTIVES).lag_ns < late.lag_ns);
    CHECK(lag_of(comm, 0, SLEY_LAG_COLLECTIVES).wait_ns > DELAY_NS && late.wait_ns == 0);
    CHECK(lag_of(comm, 2, SLEY_LAG_BARRIERS).lag_ns > DELAY_NS / 2);
    CHECK(lag_of(comm, 0, SLEY_LAG_BARRIERS).lag_ns > DELAY_NS / 2);
    sley_lag_info barriers = lag_of(comm, 1, SLEY_LAG_BARRIERS);
    CHECK(barriers.wait_ns > DELAY_NS && barriers.lag_ns < barriers.wait_ns);
    CHECK(lag_of(comm, 1, SLEY_LAG_ALL).lag_ns == late.lag_ns + barriers.lag_ns);
    CHECK_FAILS(sley_comm_get_lag(comm, &late, 3, SLEY_LAG_ALL), SLEY_EINVAL, "rank is 3");
    CHECK_FAILS(sley_comm_get_lag(comm, &late, 0, 3), SLEY_EINVAL, "scope is 3");
}

static void lag_is_charged_to_the_late_rank(void **state)
{
    (void)state;
    run_processes(3, NULL, be_late_in_turn, NULL);
}

static void dump(sley_comm *comm, void *arg)
{
    (void)arg;
    char path[] = "/tmp/sley-record-XXXXXX";
    close(mkstemp(path));
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
    CHECK_OK(sley_comm_dump(comm, path));
    char text[4096] = "";
    FILE *file = fopen(path, "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
    CHECK(strstr(text, "\"version\":1") && strstr(text, "\"call\":\"barrier\""));
    char *json = NULL;
    CHECK_FAILS(sley_flight_read(&json, path), SLEY_EINVAL, "not the shared memory");
    CHECK(unlink(path) == 0);
    CHECK_FAILS(sley_comm_dump(comm, "/no/such/folder/record"), SLEY_ESYSTEM, "cannot write /no/");
}

static void a_record_is_dumped_on_request(void **state)
{
    (void)state;
    run_threads(2, NULL, dump, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(lag_is_charged_to_the_late_rank),
                                       cmocka_unit_test(a_record_is_dumped_on_request)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The flight record of a stopped rank, read from outside by the offsets in the manual. */
#include "support/ranks.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CALLS 21

static int open_segment_of(pid_t pid)
{
    for (int fd = 0; fd < 1024; fd++) {
        char path[64];
        char target[64] = "";
        snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)pid, fd);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "/memfd:sley"))
            return open(path, O_RDONLY);
    }
    return -1;
}

static uint64_t field(int fd, uint64_t offset, size_t bytes)
{
    uint64_t value = 0;
    CHECK(pread(fd, &value, bytes, (off_t)offset) == (ssize_t)bytes);
    return value;
}

static void read_a_stopped_peer(sley_comm *comm, void *arg)
{
    (void)arg;
    int32_t data[CALLS] = {0};
    for (int n = 1; n <= CALLS; n++)
        CHECK_OK(sley_allreduce(comm, data, data, n, SLEY_I32, SLEY_MAX, NULL));
    CHECK_OK(sley_barrier_among(comm, (const int[]){0, 1}, 2, SLEY_TIMEOUT_DEFAULT, NULL));
    if (sley_comm_rank(comm) == 1)
        raise(SIGSTOP);

    sley_peer_info peer = {.size = sizeof peer};
    CHECK_OK(sley_comm_get_peer(comm, &peer, 1));
    int fd = open_segment_of((pid_t)peer.pid);
    CHECK(fd >= 0);
    uint64_t magic = field(fd, 0, 8);
    CHECK(memcmp(&magic, "SLEYCTRL", 8) == 0);
    CHECK(field(fd, 8, 4) == 1 && field(fd, 12, 4) == 2);
    uint64_t record = field(fd, 16, 4) + field(fd, 20, 4);
    CHECK(field(fd, record, 8) == CALLS && field(fd, record + 8, 8) == CALLS);
    for (uint64_t n = CALLS - 15; n <= CALLS; n++) {
        uint64_t entry = record + 64 + 64 * (n % 16);
        CHECK(field(fd, entry, 8) == n && field(fd, entry + 8, 8) > 0);
        CHECK(field(fd, entry + 16, 1) == 2 && field(fd, entry + 17, 1) == 0);
        CHECK(field(fd, entry + 18, 1) == SLEY_I32 && field(fd, entry + 20, 4) == SLEY_MAX);
        CHECK(field(fd, entry + 32, 8) == n);
    }
    close(fd);
}

static void format_1_reads_as_documented(void **state)
{
    (void)state;
    run_processes(2, NULL, read_a_stopped_peer, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(format_1_reads_as_documented)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

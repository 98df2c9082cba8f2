/* A job that gets into the trouble that its argument names, for `sley top`, `sley explain` and
 * traces. Each rank prints "ready", and goes on at the end of its input. Rank 2 is at fault. */
#include <sley/sley.h>

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 6

static int64_t started_us;

static int64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}

static sley_status sum(sley_comm *comm, size_t count)
{
    static float data[1024];
    return sley_allreduce(comm, data, data, count, SLEY_F32, SLEY_SUM, NULL);
}

static sley_status await_signal(sley_comm *comm, int rank)
{
    sley_window *window = NULL;
    sley_status st = sley_window_create(&window, comm, 8, NULL);
    if (rank == 2)
        pause();
    /* Rank 0 waits for rank 1, which waits for rank 2. */
    return st == SLEY_OK ? sley_signal_wait(window, sley_window_data(window, rank), SLEY_EQ, 1,
                                            rank == 0 ? 1 : 2, SLEY_TIMEOUT_DEFAULT, NULL)
                         : st;
}

static int64_t operations_of(const sley_comm *comm, int rank)
{
    sley_peer_info info = {.size = sizeof info};
    sley_comm_get_peer(comm, &info, rank);
    return info.operations;
}

static void come_last(const sley_comm *comm, int operation)
{
    for (int peer = 0; peer < sley_comm_size(comm); peer++) {
        while (peer != sley_comm_rank(comm) && operations_of(comm, peer) < operation)
            usleep(1000);
    }
}

/* Rank 2 comes last, and in all by more than the whole job had taken until then. So no delay in
 * another rank can have made that the straggler. */
static sley_status dawdle(sley_comm *comm, int rank)
{
    sley_status st = SLEY_OK;
    for (int round = 0; st == SLEY_OK && round < 3; round++) {
        if (rank == 2) {
            come_last(comm, ROUNDS + round + 1);
            usleep(200000 + (round == 0 ? now_us() - started_us : 0));
        }
        st = sum(comm, 8);
    }
    return st;
}

static sley_status keep_busy(sley_comm *comm)
{
    sley_status st = SLEY_OK;
    for (int round = 0; st == SLEY_OK && round < 100000; round++)
        st = sum(comm, 1);
    return st;
}

static sley_status get_into(const char *trouble, sley_comm *comm, int rank, int size)
{
    int word = 0;
    if (strcmp(trouble, "mismatch") == 0) {
        if (rank == 2) /* so that there is a majority to differ from */
            come_last(comm, ROUNDS + 1);
        return sum(comm, rank == 2 ? 1000 : 1024);
    }
    if (strcmp(trouble, "circle") == 0)
        return sley_recv(comm, &word, 1, SLEY_I32, (rank + 1) % size, 0, NULL);
    if (strcmp(trouble, "signal") == 0)
        return await_signal(comm, rank);
    if (strcmp(trouble, "late") == 0)
        return dawdle(comm, rank);
    if (strcmp(trouble, "busy") == 0)
        return keep_busy(comm);
    if (strcmp(trouble, "timeout") == 0) {
        sley_comm_set_timeout(comm, 3000000);
        trouble = "stop";
    }
    if (strcmp(trouble, "idle") == 0 ||
        (rank == 2 && strcmp(trouble, "stop") != 0 && strcmp(trouble, "die") != 0))
        pause();
    if (rank == 2)
        raise(strcmp(trouble, "stop") == 0 ? SIGSTOP : SIGKILL);
    if (strcmp(trouble, "members") == 0 && rank > 0)
        return sley_barrier_among(comm, (const int[]){1, 2, 3}, 3, SLEY_TIMEOUT_DEFAULT, NULL);
    if (strcmp(trouble, "members") == 0)
        pause();
    return sum(comm, 1024);
}

int main(int argc, char **argv)
{
    started_us = now_us();
    sley_comm *comm = NULL;
    sley_status st = sley_comm_init_env(
        &comm, &(sley_comm_options){sizeof(sley_comm_options), .name = argc > 2 ? argv[2] : NULL});
    for (int round = 0; st == SLEY_OK && round < ROUNDS; round++)
        st = sum(comm, 1);
    puts("ready");
    fflush(stdout);
    getchar();
    if (st == SLEY_OK)
        st = get_into(argv[1], comm, sley_comm_rank(comm), sley_comm_size(comm));
    if (st != SLEY_OK)
        fprintf(stderr, "error: %s\n", sley_last_error());
    sley_comm_destroy(comm);
    return st != SLEY_OK;
}

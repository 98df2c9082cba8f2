/* The UCX plug-in alone, between real processes, against the contract in sley/net.h. */
#include "support/ranks.h"
#include "support/values.h"
#include "transport/ucx/inbox.h"

#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_PROCESSES = 3,
    MESSAGES = 300,
    PATIENCE_MS = 60000,
    PATTERN_BYTES = 1 << 20
};

/* What the processes of one test share. */
static struct board {
    sley_net_facts facts[MAX_PROCESSES];
    atomic_int pid[MAX_PROCESSES], step, finished;
} * board;

struct header {
    int32_t from, number;
    uint32_t offset, bytes; /* the payload is this part of the pattern */
};

struct peer {
    sley_net_link *link;
    int sends, pending, received, broken;
};

/* This process. */
static int me;
static const sley_net_plugin *plugin;
static sley_net *net;
static struct peer peers[MAX_PROCESSES];
static unsigned char pattern[2 * PATTERN_BYTES];
static bool may_call_back;
static char failure[512];

static void on_received(const void *bytes_in, size_t header_bytes, const void *payload,
                        size_t bytes)
{
    struct header header;
    CHECK(may_call_back && header_bytes == sizeof header);
    memcpy(&header, bytes_in, sizeof header);
    CHECK(header.number == peers[header.from].received++ && header.bytes == bytes);
    CHECK(bytes == 0 || memcmp(payload, pattern + header.offset, bytes) == 0);
}

static void on_sent(void *owner)
{
    CHECK(may_call_back && ((struct peer *)owner)->pending-- > 0);
}

static void on_broken(void *owner, const char *reason)
{
    CHECK(may_call_back && reason[0] != '\0' && ((struct peer *)owner)->broken++ == 0);
}

static sley_status on_fail(sley_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    return status;
}

static sley_net_host host = {.size = sizeof host,
                             .interface = "lo",
                             .received = on_received,
                             .sent = on_sent,
                             .broken = on_broken,
                             .fail = on_fail};

static void load(void)
{
    void *library = dlopen(PLUGIN, RTLD_NOW);
    CHECK(library != NULL);
    const sley_net_plugin *(*entry)(void) = NULL;
    *(void **)&entry = dlsym(library, "sley_net_entry");
    plugin = entry();
}

static void start(int rank)
{
    me = rank;
    load();
    board->facts[me].size = sizeof board->facts[me];
    CHECK_OK(plugin->open(&net, &board->facts[me], &host));
    CHECK(board->facts[me].max_payload >= 4096 && board->facts[me].max_payload <= PATTERN_BYTES);
    board->pid[me] = getpid();
}

static void await(atomic_int *word, int least)
{
    for (int waited = 0; *word < least; waited++) {
        CHECK(waited < PATIENCE_MS);
        sleep_seconds(0.001);
    }
}

static void connect_to(int rank)
{
    await(&board->pid[rank], 1);
    const sley_net_facts *facts = &board->facts[rank];
    CHECK_OK(plugin->connect(net, &peers[rank].link, facts->address, facts->address_bytes,
                             &peers[rank]));
}

static bool progress(void)
{
    may_call_back = true;
    bool moved = plugin->progress(net);
    may_call_back = false;
    return moved;
}

/* Make progress, or sleep until there is some to make. A lost wake-up fails the test. */
static void step(void)
{
    struct pollfd readable = {.fd = (int)board->facts[me].descriptor, .events = POLLIN};
    if (!progress() && plugin->arm(net))
        CHECK(poll(&readable, 1, PATIENCE_MS) == 1);
}

static void send_to(int rank, size_t bytes, bool lent)
{
    static unsigned char scratch[PATTERN_BYTES];
    struct peer *peer = &peers[rank];
    struct header header = {me, peer->sends, (uint32_t)peer->sends % 4093, (uint32_t)bytes};
    peer->sends++;
    const void *payload =
        lent ? pattern + header.offset : memcpy(scratch, pattern + header.offset, bytes);
    sley_status status =
        plugin->send(net, peer->link, &header, sizeof header, payload, bytes, lent);
    CHECK(status == SLEY_OK || status == SLEY_EPENDING);
    peer->pending += status == SLEY_EPENDING;
    memset(scratch, 0, bytes);
}

/* More than the sockets hold. */
static void flood(int rank)
{
    for (int i = 0; i < MESSAGES; i++)
        send_to(rank, board->facts[me].max_payload, i % 8 != 0);
}

static void disconnect(int rank)
{
    may_call_back = true;
    plugin->disconnect(net, peers[rank].link);
    may_call_back = false;
    peers[rank].link = NULL;
    CHECK(peers[rank].pending == 0);
}

/* Close once `processes` have come this far. */
static void finish(int processes)
{
    for (board->finished++; board->finished < processes; sleep_seconds(0.001))
        progress();
    for (int rank = 0; rank < MAX_PROCESSES; rank++)
        if (peers[rank].link != NULL)
            disconnect(rank);
    plugin->close(net);
}

static void run(int processes, process_fn *fn)
{
    board = shared_zeroes(sizeof *board);
    fork_ranks(processes, fn, NULL);
}

static void all_to_all(int rank, void *arg)
{
    (void)arg;
    start(rank);
    uint64_t seed = (uint64_t)rank;
    for (int to = 0; to < MAX_PROCESSES; to++)
        connect_to(to);
    for (int i = 0; i < MESSAGES * MAX_PROCESSES; i++) {
        size_t bytes = board->facts[me].max_payload >> random_between(&seed, 0, 20);
        send_to(i % MAX_PROCESSES, bytes - (bytes > 0 && i % 2), random_bits(&seed) % 2);
        if (random_bits(&seed) % 4 == 0)
            progress();
    }
    for (int from = 0; from < MAX_PROCESSES; from++)
        while (peers[from].received < MESSAGES || peers[from].pending > 0)
            step();
    finish(MAX_PROCESSES);
}

static void messages_keep_their_order_and_bytes(void **state)
{
    (void)state;
    run(MAX_PROCESSES, all_to_all);
}

static void the_users_settings_are_respected(void **state)
{
    (void)state;
    setenv("UCX_TCP_RX_SEG_SIZE", "16k", 1);
    run(MAX_PROCESSES, all_to_all);
    unsetenv("UCX_TCP_RX_SEG_SIZE");
    setenv("UCX_ZCOPY_THRESH", "1k", 1); /* sends then wait in UCX, as they do over RDMA */
    run(MAX_PROCESSES, all_to_all);
    unsetenv("UCX_ZCOPY_THRESH");
}

/* Rank 0 sends one message, and rank 1, which has no link, receives it. */
static void greet(int rank)
{
    start(rank);
    if (rank == 0) {
        connect_to(1);
        send_to(1, 8, false);
    }
    while (rank == 0 ? peers[1].pending > 0 : peers[0].received == 0)
        step();
}

static void backlog(int rank, void *arg)
{
    (void)arg;
    greet(rank);
    if (rank == 0) {
        flood(1);
        CHECK(peers[1].pending > 0);
        board->step = 1;
        while (peers[1].pending > 0)
            step();
    } else {
        await(&board->step, 1);
        while (peers[0].received <= MESSAGES)
            step();
    }
    finish(2);
}

static void a_backlog_drains_while_the_sender_sleeps(void **state)
{
    (void)state;
    run(2, backlog);
}

static enum {
    IDLE,
    FLOODED,
    UNCONNECTED,
    UNANSWERED
} fate;

static void killed(int rank, void *arg)
{
    (void)arg;
    if (fate == IDLE || fate == FLOODED)
        greet(rank);
    else
        start(rank);
    if (rank == 1) {
        await(&board->step, 1);
        raise(SIGKILL);
    }
    if (fate == UNCONNECTED) {
        board->step = 1;
        await(&board->pid[1], 1);
        sleep_seconds(0.2);
    }
    if (peers[1].link == NULL)
        connect_to(1);
    if (fate != IDLE)
        flood(1);
    board->step = 1;
    while (peers[1].broken == 0)
        step();
    send_to(1, 100, true);
    disconnect(1);

    connect_to(0);
    send_to(0, 100, false);
    while (peers[0].received == 0)
        step();
    finish(1);
}

static void a_dead_peer_breaks_its_link_and_no_other(void **state)
{
    (void)state;
    for (fate = IDLE; fate <= UNANSWERED; fate++)
        run(2, killed);
}

static void stopped(int rank, void *arg)
{
    (void)arg;
    if (fate == FLOODED)
        greet(rank);
    else
        start(rank);
    if (rank == 1)
        raise(SIGSTOP);
    if (peers[1].link == NULL)
        connect_to(1);
    flood(1);
    progress();
    CHECK(peers[1].pending > 0);
    finish(1);
    CHECK(peers[1].broken == 0);
}

static void disconnecting_does_not_wait_for_a_stopped_peer(void **state)
{
    (void)state;
    fate = FLOODED;
    run(2, stopped);
    fate = UNANSWERED;
    run(2, stopped);
}

/* UCX 1.13 aborts here if it has begun a handshake of its own. */
static void half_met(int rank, void *arg)
{
    (void)arg;
    start(rank);
    if (rank == 1) {
        connect_to(0);
        send_to(0, 8, false);
        while (peers[0].pending > 0)
            step();
        board->step = 1;
        raise(fate == IDLE ? SIGKILL : SIGSTOP);
    }
    while (peers[1].received == 0)
        step();
    await(&board->step, 1);
    for (int i = 0; i < 50; i++, sleep_seconds(0.001))
        progress();
    finish(1);
}

static void a_peer_may_be_lost_just_after_its_first_message(void **state)
{
    (void)state;
    for (fate = IDLE; fate <= FLOODED; fate++)
        run(2, half_met);
}

static void quiet(int rank, void *arg)
{
    (void)arg;
    struct sigaction before[NSIG] = {0};
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    start(rank);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction after = {0};
        sigaction(number, NULL, &after);
        CHECK(after.sa_handler == before[number].sa_handler);
    }
    while (progress() || !plugin->arm(net))
        continue;
    struct pollfd readable = {.fd = (int)board->facts[me].descriptor, .events = POLLIN};
    CHECK(poll(&readable, 1, 20) == 0);
    finish(1);

    host.interface = "absent0";
    CHECK(plugin->open(&net, &board->facts[me], &host) == SLEY_ESYSTEM);
    CHECK(strstr(failure, "interface absent0") != NULL);
}

static void it_leaves_signals_alone_and_names_a_bad_interface(void **state)
{
    (void)state;
    run(1, quiet);
}

/* TCP never reorders, so the inbox is fed by hand. */
static void the_inbox_restores_order(void **state)
{
    (void)state;
    struct sley_ucx_stock stock = {0};
    struct sley_ucx_inbox inbox = {.host = &host, .stock = &stock};
    int order[2 * MESSAGES] = {0};
    uint64_t seed = 7;
    for (int i = 0; i < 2 * MESSAGES; i++) {
        int other = (int)random_between(&seed, 0, i);
        order[i] = order[other];
        order[other] = i;
    }
    may_call_back = true;
    for (int i = 0; i < 2 * MESSAGES; i++) {
        struct header header = {order[i] % 2, order[i] / 2, (uint32_t)i, (uint32_t)i * 7};
        struct sley_ucx_header whole = {
            .place = {(uint64_t)header.from * SLEY_UCX_BUCKETS, (uint64_t)header.number}};
        memcpy(whole.bytes, &header, sizeof header);
        sley_ucx_accept(&inbox, &whole, sizeof whole.place + sizeof header, pattern + i,
                        header.bytes);
    }
    may_call_back = false;
    assert_true(peers[0].received == MESSAGES && peers[1].received == MESSAGES);
    memset(peers, 0, sizeof peers);
    sley_ucx_empty_inbox(&inbox);
    sley_ucx_empty_stock(&stock);
}

int main(void)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (unsigned char)random_bits(&seed);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_keep_their_order_and_bytes),
        cmocka_unit_test(the_users_settings_are_respected),
        cmocka_unit_test(a_backlog_drains_while_the_sender_sleeps),
        cmocka_unit_test(a_dead_peer_breaks_its_link_and_no_other),
        cmocka_unit_test(disconnecting_does_not_wait_for_a_stopped_peer),
        cmocka_unit_test(a_peer_may_be_lost_just_after_its_first_message),
        cmocka_unit_test(it_leaves_signals_alone_and_names_a_bad_interface),
        cmocka_unit_test(the_inbox_restores_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Running a group. Its operations fall into shares, one for each call order; a share takes one turn
 * in that order, and runs on a thread of its own. The last of the group's streams to reach it sets
 * them going.
 *
 * Where handles with one order each have messages, those must move at the same time. They use
 * nothing that is shared, so all but the first handle's are further shares in the same turn. */
#include "comm/group.h"

#include "stream/running.h"

#include <stdlib.h>

/* How a share came to its messages. */
enum {
    WELL = 1,
    CANCELLED
};

struct share {
    const struct launch *launch;
    size_t first, end; /* of the operations */
    struct sley_turn turn;
    bool handed;         /* over, or that has failed */
    sley_stream *worker; /* null if none has taken it */

    struct share *leader;     /* whose turn it uses, if it has only messages to add to that */
    _Atomic uint64_t reached; /* zero until it has come to its messages */
    struct sley_bell bell;
};

struct launch {
    struct sley_recorded *operations;
    size_t count, share_count, stream_count;
    struct share *shares;
    struct share *kept;    /* one whose worker is the thread that sets them going; or null */
    void **payloads;       /* of the operations, as a batch takes them */
    sley_stream **streams; /* each once, the null one too */

    atomic_size_t arrived, left; /* of the streams */
    atomic_bool cancelled;
    _Atomic uint64_t over;
    struct sley_bell bell;
    sley_status status;
    struct sley_error *error; /* if it has failed, and there was room */
};

struct worker {
    struct sley_part part;
    sley_stream *stream;
};

static void worker_destroy(struct sley_part *part)
{
    sley_stream_destroy(((struct worker *)part)->stream);
}

static sley_status worker_create(struct sley_part **part, sley_comm *comm)
{
    struct worker *worker = sley_part_alloc(comm, SLEY_PART_WORKER, sizeof *worker, "a worker");
    if (!worker)
        return SLEY_ENOMEM;
    worker->part.destroy = worker_destroy;
    *part = &worker->part;
    return sley_stream_create(&worker->stream, &(sley_stream_options){sizeof(sley_stream_options),
                                                                      .queue_bytes = 1 << 20});
}

static bool goes_last(const struct sley_recorded *operation)
{
    return operation->batch && operation->batch->last;
}

static size_t batch_length(const struct share *share, size_t first)
{
    const struct sley_recorded *operations = share->launch->operations;
    size_t end = first + 1;
    while (operations[first].batch && end < share->end &&
           operations[end].batch == operations[first].batch &&
           operations[end].comm == operations[first].comm)
        end++;
    return end - first;
}

/* As on a stream, a failure cancels what follows it. */
static sley_status run_operations(struct share *share, size_t first, bool cancelled)
{
    for (size_t length; first < share->end; first += length) {
        const struct sley_recorded *operation = &share->launch->operations[first];
        length = batch_length(share, first);
        if (goes_last(operation)) {
            atomic_store(&share->reached, cancelled ? CANCELLED : WELL);
            sley_bell_ring(&share->bell);
        }
        sley_status st =
            operation->batch
                ? operation->batch->run(operation->comm, share->launch->payloads + first, length,
                                        cancelled)
                : operation->fn(operation->comm, operation->payload, cancelled);
        if (st != SLEY_OK && !cancelled) {
            struct sley_error error = *sley_error_last();
            error.status = st;
            run_operations(share, first + length, true);
            return sley_error_raise(&error);
        }
    }
    return SLEY_OK;
}

static sley_status run_share(void *arg, bool cancelled)
{
    struct share *share = arg;
    if (share->leader) {
        sley_wait_counter(&share->leader->reached, WELL, &share->leader->bell, SLEY_WAIT_YIELD);
        cancelled = cancelled || atomic_load(&share->leader->reached) == CANCELLED;
    }
    sley_turn_enter(&share->turn);
    sley_status st =
        run_operations(share, share->first, cancelled || atomic_load(&share->launch->cancelled));
    sley_turn_leave(&share->turn);
    return st;
}

static void keep_first_failure(struct launch *launch, sley_status st)
{
    if (st == SLEY_OK || launch->status != SLEY_OK)
        return;
    launch->status = st;
    launch->error = malloc(sizeof *launch->error);
    if (launch->error)
        *launch->error = *sley_error_last();
}

static bool runs_at_once(const struct share *share)
{
    const struct sley_recorded *operations = share->launch->operations;
    size_t i = share->first;
    while (i < share->end && operations[i].batch && operations[i].batch->at_once)
        i++;
    return i == share->end;
}

/* Without a worker, the share could wait for ever for one that is to run after it. So its
 * communicators fail, and then it waits for nothing. */
static void hand_over(struct launch *launch, struct share *share)
{
    share->handed = true;
    if (runs_at_once(share))
        return;
    struct sley_part *part = NULL;
    /* The last operation's handle is the last of no other share. */
    sley_status st = sley_comm_part(launch->operations[share->end - 1].comm, &part,
                                    SLEY_PART_WORKER, worker_create);
    /* A callback in one group may have begun this one, on that very worker. */
    if (st == SLEY_OK && sley_stream_is_running(((struct worker *)part)->stream)) {
        launch->kept = share;
        return;
    }
    if (st == SLEY_OK)
        st = sley_stream_call(((struct worker *)part)->stream, run_share, share);
    if (st == SLEY_OK) {
        share->worker = ((struct worker *)part)->stream;
        return;
    }
    keep_first_failure(launch, st);
    for (size_t i = share->first; i < share->end; i++)
        sley_comm_fail_here(launch->operations[i].comm);
}

/* Hand over the shares whose turns have come, and return one whose has not, or null. The first is
 * kept for this thread if no other is left. */
static struct share *hand_over_due(struct launch *launch)
{
    struct share *waiting = NULL;
    for (size_t i = launch->share_count; i-- > 0;) {
        struct share *share = &launch->shares[i];
        if (share->handed || (i == 0 && !waiting && !launch->kept))
            continue;
        if (sley_turn_is_due(&share->turn))
            hand_over(launch, share);
        else
            waiting = share;
    }
    return waiting;
}

static bool any_is_due(void *arg)
{
    const struct launch *launch = arg;
    for (size_t i = 0; i < launch->share_count; i++) {
        if (!launch->shares[i].handed && sley_turn_is_due(&launch->shares[i].turn))
            return true;
    }
    return false;
}

/* A sleeper hears one bell. With a poll it also wakes to look at the other turns. */
static sley_status look_again(void *arg)
{
    (void)arg;
    return SLEY_OK;
}

/* A share goes to its worker only in its turn, since an earlier group may still be using that. The
 * turns may come in any order, and one may need another share to run first. */
static void hand_over_all(struct launch *launch)
{
    for (struct share *waiting; (waiting = hand_over_due(launch));)
        sley_wait(&(struct sley_wait){.ready = any_is_due,
                                      .poll = look_again,
                                      .arg = launch,
                                      .bell = &waiting->turn.order->bell,
                                      .patience = SLEY_WAIT_YIELD});
}

static void run_shares(struct launch *launch)
{
    if (atomic_load(&launch->cancelled))
        keep_first_failure(
            launch,
            sley_fail(SLEY_EABORTED, "earlier work on one of the group's streams had failed"));
    hand_over_all(launch);
    if (launch->kept)
        keep_first_failure(launch, run_share(launch->kept, false));
    for (size_t i = 0; i < launch->share_count; i++) {
        struct share *share = &launch->shares[i];
        if (share == launch->kept)
            continue;
        keep_first_failure(launch, share->worker
                                       ? sley_stream_wait(share->worker, SLEY_TIMEOUT_NEVER)
                                       : run_share(share, false));
    }
    /* Only now, since a handle may go, with its worker, once its turn is over. */
    for (size_t i = 0; i < launch->share_count; i++)
        sley_turn_finish(&launch->shares[i].turn);
}

static void free_operations(struct sley_recorded *operations, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(operations[i].payload);
    free(operations);
}

/* One of the streams has reached the group. */
static sley_status arrive(void *arg, bool cancelled)
{
    struct launch *launch = arg;
    size_t streams = launch->stream_count;
    if (cancelled)
        atomic_store(&launch->cancelled, true);
    if (atomic_fetch_add(&launch->arrived, 1) + 1 == streams) {
        run_shares(launch);
        atomic_store(&launch->over, 1);
        sley_bell_ring(&launch->bell);
    }
    sley_wait_counter(&launch->over, 1, &launch->bell, SLEY_WAIT_YIELD);
    sley_status st = launch->status;
    if (launch->error)
        sley_error_raise(launch->error);
    if (atomic_fetch_add(&launch->left, 1) + 1 == streams) {
        free_operations(launch->operations, launch->count);
        free(launch->error);
        free(launch);
    }
    return st;
}

static void find_first_uses(struct sley_recorded *operations, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t after = i;
        while (after > 0 && operations[after - 1].comm->order != operations[i].comm->order)
            after--;
        operations[i].first_use = after > 0 ? operations[after - 1].first_use : i;
    }
}

/* Orders go as the caller first named them, since that is how their work lies on a device's stream.
 * Handles that share an order go by their hashes, which all ranks see alike. */
static int compare_operations(const void *left, const void *right)
{
    const struct sley_recorded *pair[] = {left, right};
    uint64_t keys[2][5];
    for (int i = 0; i < 2; i++) {
        keys[i][0] = pair[i]->first_use;
        keys[i][1] = goes_last(pair[i]);
        keys[i][2] = pair[i]->comm->control->job.name;
        keys[i][3] = goes_last(pair[i]) && !pair[i]->batch->at_once;
        keys[i][4] = pair[i]->position;
    }
    int k = 0;
    while (k < 4 && keys[0][k] == keys[1][k])
        k++;
    return (keys[0][k] > keys[1][k]) - (keys[0][k] < keys[1][k]);
}

static void add_follower(struct launch *launch, struct share *leader, size_t first)
{
    struct share *share = &launch->shares[launch->share_count++];
    *share = (struct share){launch, first, .turn = leader->turn, .leader = leader};
    share->turn.borrowed = true;
}

static void divide(struct launch *launch)
{
    struct share *leader = NULL;
    find_first_uses(launch->operations, launch->count);
    qsort(launch->operations, launch->count, sizeof *launch->operations, compare_operations);
    for (size_t i = 0; i < launch->count; i++) {
        const struct sley_recorded *operation = &launch->operations[i];
        launch->payloads[i] = operation->payload;
        if (!leader || operation->comm->order != operation[-1].comm->order) {
            leader = &launch->shares[launch->share_count++];
            *leader = (struct share){launch, i, .turn = sley_turn_take(operation->comm)};
        } else if (goes_last(&operation[-1]) && operation->comm != operation[-1].comm) {
            add_follower(launch, leader, i);
        }
        launch->shares[launch->share_count - 1].end = i + 1;

        size_t known = launch->stream_count;
        while (known > 0 && launch->streams[known - 1] != operation->stream)
            known--;
        if (known == 0)
            launch->streams[launch->stream_count++] = operation->stream;
    }
}

/* The caller stands in for the null stream, and for any that refuses the group. */
static sley_status queue(struct launch *launch)
{
    size_t streams = launch->stream_count;
    size_t stood_in = 0;
    bool refused = false;
    for (size_t i = 0; i < streams; i++) {
        sley_stream *stream = launch->streams[i];
        if (stream && sley_stream_call(stream, arrive, launch) == SLEY_OK)
            continue;
        stood_in++;
        refused = refused || stream;
    }
    if (stood_in == 0)
        return SLEY_OK;
    if (refused)
        keep_first_failure(launch, sley_error_last()->status);
    if (stood_in > 1) {
        atomic_fetch_add(&launch->arrived, stood_in - 1);
        atomic_fetch_add(&launch->left, stood_in - 1);
    }
    return arrive(launch, refused);
}

sley_status sley_group_launch(struct sley_recorded *operations, size_t count)
{
    size_t bytes = sizeof(struct launch) + count * (sizeof(struct share) + 2 * sizeof(void *));
    struct launch *launch = malloc(bytes);
    if (!launch) {
        sley_fail(SLEY_ENOMEM, "cannot allocate %zu bytes for a group", bytes);
        for (size_t i = 0; i < count; i++)
            sley_comm_fail_here(operations[i].comm);
        free_operations(operations, count);
        return SLEY_ENOMEM;
    }
    *launch = (struct launch){
        .operations = operations, .count = count, .shares = (struct share *)(launch + 1)};
    launch->payloads = (void **)(launch->shares + count);
    launch->streams = (sley_stream **)(launch->payloads + count);
    divide(launch);
    return queue(launch);
}

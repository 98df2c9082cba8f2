#include "onesided/rounds.h"

#include "onesided/mail.h"

#define SLOTS 4

/* Across hosts a slot is this many times the staging's: a round must outlast the network's delay,
 * and a slot holds several boards. */
#define NETWORK_FACTOR 4
#define MAX_NETWORK_SLOT (3 << 20)

static int64_t slot_bytes_of(const sley_comm *comm)
{
    int64_t bytes = comm->control->buffers[SLEY_BUFFER_STAGING];
    if (comm->hosts->count > 1)
        return sley_max(bytes, sley_min(NETWORK_FACTOR * bytes, MAX_NETWORK_SLOT));
    return bytes;
}

/* A rank's copy has the flags of each rank, and then the slots. Only ranks on other hosts write
 * their flags there; those of this host are read in their own copies. */
static int64_t flag_offset(int from, uint64_t number)
{
    return (from * SLOTS + (int64_t)(number % SLOTS)) * (int64_t)sizeof(uint64_t);
}

static int64_t flags_bytes(const sley_comm *comm)
{
    return sley_round_up(flag_offset(comm->size, 0), 4096);
}

static int64_t stride_of(const sley_comm *comm)
{
    return sley_round_up(flags_bytes(comm) + SLOTS * slot_bytes_of(comm), 4096);
}

int64_t sley_rounds_end(const sley_comm *comm)
{
    return sley_mail_end(comm) + sley_region_span(comm, stride_of(comm));
}

/* The test transport may stand between the ranks of one host. Then each is a host by itself. */
static void find_hosts(struct sley_rounds *rounds, const sley_comm *comm)
{
    rounds->hosts = *comm->hosts;
    if (comm->hosts->count > 1 ||
        sley_region_is_direct(&rounds->region, (comm->rank + 1) % comm->size))
        return;
    uint16_t labels[SLEY_MAX_RANKS];
    for (int r = 0; r < comm->size; r++)
        labels[r] = (uint16_t)r;
    sley_hosts_init(&rounds->hosts, labels, comm->size);
}

/* A slot starts with its rank's own board. A host's ranks take turns to keep those of the ranks
 * on other hosts. */
static int64_t boards_in_slot(const struct sley_hosts *hosts, int size)
{
    int64_t boards = 1;
    for (int host = 0; host < hosts->count; host++) {
        int keepers = sley_host_size(hosts, host);
        boards = sley_max(boards, 1 + sley_div_up(size - keepers, keepers));
    }
    return boards;
}

struct board {
    int keeper;
    int64_t offset;
};

static struct board board_of(const struct sley_rounds *rounds, int rank, int host)
{
    const struct sley_hosts *hosts = &rounds->hosts;
    int home = hosts->host_of[rank];
    if (home == host)
        return (struct board){rank, 0};
    int keepers = sley_host_size(hosts, host);
    int place = hosts->start[home] + hosts->local_of[rank] - (home > host ? keepers : 0);
    return (struct board){sley_host_rank(hosts, host, place % keepers),
                          (1 + place / keepers) * rounds->board_bytes};
}

static struct board board_here(const struct sley_rounds *rounds, int rank)
{
    return board_of(rounds, rank, rounds->hosts.host_of[rounds->region.comm->rank]);
}

/* Until it has raised its first flag, a rank of this host may not have reserved its copy. So a rank
 * spends the memory for the little that it touches there before then. */
static sley_status reserve_early(const struct sley_region *region, int rank, int64_t offset,
                                 int64_t bytes)
{
    return sley_segment_reserve(region->comm->segment,
                                region->offset + rank * region->stride + offset, bytes);
}

static void rounds_destroy(struct sley_part *part)
{
    sley_region_unmap(&((struct sley_rounds *)part)->region);
}

static sley_status rounds_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_rounds *rounds = sley_part_alloc(
        comm, SLEY_PART_ROUNDS, sizeof *rounds + comm->size * sizeof rounds->held[0], "staging");
    if (!rounds)
        return SLEY_ENOMEM;
    rounds->part.destroy = rounds_destroy;
    sley_status st = sley_region_map(&rounds->region, comm, sley_mail_end(comm), stride_of(comm));
    if (st == SLEY_OK)
        st = sley_region_reserve(&rounds->region);
    for (int rank = 0; st == SLEY_OK && rank < comm->size; rank++) {
        if (sley_region_is_direct(&rounds->region, rank))
            st = reserve_early(&rounds->region, rank, 0, flags_bytes(comm));
    }
    if (st != SLEY_OK) {
        rounds_destroy(&rounds->part);
        return st;
    }
    find_hosts(rounds, comm);
    rounds->slot_bytes = slot_bytes_of(comm);
    rounds->board_bytes =
        rounds->slot_bytes / boards_in_slot(&rounds->hosts, comm->size) / SLEY_LINE * SLEY_LINE;
    *part = &rounds->part;
    return SLEY_OK;
}

sley_status sley_rounds_get(sley_comm *comm, struct sley_rounds **rounds)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_part(comm, &part, SLEY_PART_ROUNDS, rounds_create);
    if (st == SLEY_OK)
        *rounds = (struct sley_rounds *)part;
    return st;
}

sley_status sley_rounds_put(const struct sley_rounds_step *round, int rank, int64_t offset,
                            const void *src, int64_t bytes)
{
    const struct sley_region *region = &round->rounds->region;
    offset += round->slot;
    if (sley_region_is_direct(region, rank)) {
        bool early = round->rounds->done == 0 && round->index < 2;
        sley_status st = early ? reserve_early(region, rank, offset, bytes) : SLEY_OK;
        return st == SLEY_OK ? sley_region_put(region, rank, offset, src, bytes) : st;
    }
    struct sley_held_put *held = &round->rounds->held[rank];
    struct sley_held_put before = *held;
    if (before.bytes > 0 && before.offset + before.bytes == offset &&
        before.src + before.bytes == src) {
        held->bytes += bytes;
        return SLEY_OK;
    }
    *held = (struct sley_held_put){src, offset, bytes};
    return before.bytes > 0 ? sley_region_put(region, rank, before.offset, before.src, before.bytes)
                            : SLEY_OK;
}

char *sley_rounds_board(const struct sley_rounds_step *round, int rank)
{
    if (sley_rounds_are_paired(round->rounds))
        rank ^= (int)((round->rounds->done + 1 + (uint64_t)round->index) / SLOTS % 2);
    struct board board = board_here(round->rounds, rank);
    return sley_rounds_slot(round, board.keeper) + board.offset;
}

sley_status sley_rounds_share(const struct sley_rounds_step *round, int host, int64_t offset,
                              int64_t bytes)
{
    int rank = round->rounds->region.comm->rank;
    struct board board = board_of(round->rounds, rank, host);
    return sley_rounds_put(round, board.keeper, board.offset + offset,
                           sley_rounds_slot(round, rank) + offset, bytes);
}

struct run {
    struct sley_rounds *rounds;
    const struct sley_call *call;
    const struct sley_rounds_job *job;
};

static uint64_t number_of(const struct run *run, int64_t index)
{
    return run->rounds->done + 1 + (uint64_t)index;
}

static struct sley_rounds_step round_at(const struct run *run, int64_t index)
{
    int64_t slot = (int64_t)(number_of(run, index) % SLOTS);
    return (struct sley_rounds_step){run->rounds, index,
                                     flags_bytes(run->call->comm) + slot * run->rounds->slot_bytes};
}

/* The rank in whose copy `reader` finds the flags of `from`. */
static int flag_keeper(const struct run *run, int from, int reader)
{
    const struct sley_hosts *hosts = &run->rounds->hosts;
    if (run->job->boards || hosts->host_of[from] == hosts->host_of[reader])
        return board_of(run->rounds, from, hosts->host_of[reader]).keeper;
    return reader;
}

static sley_status write_round(const struct run *run, int64_t index)
{
    const sley_comm *comm = run->call->comm;
    const struct sley_region *region = &run->rounds->region;
    struct sley_rounds_step round = round_at(run, index);
    uint64_t number = number_of(run, index);
    struct sley_region_post post = {.data = region,
                                    .flags = region,
                                    .flag_offset = flag_offset(comm->rank, number),
                                    .value = sley_call_flag(run->call, (uint32_t)number),
                                    .lent = true};
    sley_status st = run->job->write(run->job->arg, &round);
    if (st == SLEY_OK)
        st = sley_region_signal(region, comm->rank, post.flag_offset, post.value, false);
    /* Each rank starts with its neighbour, so that they do not all send to the same one. */
    for (int i = 1; run->rounds->hosts.count > 1 && st == SLEY_OK && i < comm->size; i++) {
        int peer = (comm->rank + i) % comm->size;
        if (flag_keeper(run, comm->rank, peer) != peer)
            continue;
        struct sley_held_put *held = &run->rounds->held[peer];
        post.src = held->src;
        post.data_offset = held->offset;
        post.bytes = held->bytes;
        held->bytes = 0;
        st = sley_region_post(&post, peer);
    }
    return st;
}

static sley_status read_round(const struct run *run, int64_t index)
{
    const sley_comm *comm = run->call->comm;
    const struct sley_hosts *hosts = &run->rounds->hosts;
    uint64_t number = number_of(run, index);
    int64_t since_ns = 0;
    /* This host comes first, so that a keeper which has stalled is not taken for its senders. */
    for (int i = 0; i < comm->size; i++) {
        int from = hosts->ranks[(hosts->start[hosts->host_of[comm->rank]] + i) % comm->size];
        int keeper = flag_keeper(run, from, comm->rank);
        sley_status st =
            sley_call_await(run->call, from,
                            sley_region_at(&run->rounds->region, keeper, flag_offset(from, number)),
                            (uint32_t)number, keeper, &since_ns);
        if (st != SLEY_OK)
            return st;
    }
    struct sley_rounds_step round = round_at(run, index);
    return run->job->read(run->job->arg, &round);
}

sley_status sley_rounds_run(struct sley_rounds *rounds, const struct sley_call *call,
                            const struct sley_rounds_job *job)
{
    const struct run run = {rounds, call, job};
    int64_t written = 0;
    sley_status st = SLEY_OK;
    for (int64_t read = 0; st == SLEY_OK && read < job->count;) {
        bool may_write = written < sley_min(job->count, read + 2);
        st = may_write ? write_round(&run, written++) : read_round(&run, read++);
    }
    rounds->done += (uint64_t)written;
    return st;
}

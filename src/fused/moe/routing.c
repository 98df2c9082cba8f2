#include "fused/moe/routing.h"

#include "fused/moe/operands.h"

#include <inttypes.h>

/* A list is this, and then its arrivals. A slot has a piece for each rank, through which that
 * rank's list passes. */
struct heading {
    int32_t tokens;
    int32_t arrivals;
    int32_t longest;   /* the most arrivals in any of the sender's lists */
    int32_t bad_token; /* the first with an id that cannot be chosen, or -1 */
    int64_t bad_id;
};

#define HEADING_CELLS ((int64_t)(sizeof(struct heading) / sizeof(struct sley_moe_arrival)))

_Static_assert(sizeof(struct heading) % sizeof(struct sley_moe_arrival) == 0 &&
                   sizeof(struct heading) <= SLEY_STAGING_UNIT / SLEY_MAX_RANKS,
               "a heading takes whole cells of the first piece");

struct routing {
    sley_moe_route *route;
    const sley_comm *comm;
    struct sley_moe_verdict *verdict;
    struct sley_rounds_job job;
    int64_t piece; /* in cells */
    int64_t rows;
};

/* Set the legs of one token. Until the lists are made, a leg's row holds its slot. Returns false,
 * with `heading` saying why, if an id cannot be chosen. */
static bool set_legs(sley_moe_route *route, struct heading *heading, const sley_tensor *ids,
                     int32_t token, bool masked)
{
    const sley_moe *moe = route->moe;
    struct sley_moe_leg *leg = sley_moe_legs_of(route, token);
    for (int choice = 0; choice < route->top_k + moe->shared_experts; choice++) {
        bool routed = choice < route->top_k;
        int64_t id = SLEY_NO_EXPERT;
        if (!masked)
            id =
                routed ? sley_index_load(ids, token, choice) : moe->experts + choice - route->top_k;
        bool used = id != SLEY_NO_EXPERT;
        if (used && routed && (id < 0 || id >= moe->experts || moe->homes[id].holder < 0)) {
            heading->bad_token = token;
            heading->bad_id = id;
            return false;
        }
        for (int shard = 0; shard < moe->tensor_ranks; shard++, leg++) {
            leg->rank = used ? moe->homes[id].holder * moe->tensor_ranks + shard : -1;
            if (used) {
                leg->row = moe->homes[id].slot;
                route->peers[leg->rank].listed++;
            }
        }
    }
    return true;
}

static void clear_lists(sley_moe_route *route)
{
    for (int r = 0; r < route->moe->comm->size; r++)
        route->peers[r].listed = 0;
}

/* A rank with a bad id sends only headings. */
static struct heading set_all_legs(sley_moe_route *route, const sley_tensor *ids,
                                   const sley_tensor *mask)
{
    struct heading heading = {.tokens = (int32_t)route->tokens, .bad_token = -1};
    clear_lists(route);
    for (int32_t token = 0; token < route->tokens; token++) {
        bool masked = sley_operand_given(mask) && !*sley_operand_at(mask, 1, token, 0);
        if (!set_legs(route, &heading, ids, token, masked)) {
            clear_lists(route);
            heading.tokens = 0;
            break;
        }
    }
    return heading;
}

static sley_status make_lists(sley_moe_route *route, struct heading heading)
{
    int size = route->moe->comm->size;
    int64_t cells = 0;
    for (struct sley_moe_peer *peer = route->peers; peer < route->peers + size; peer++) {
        heading.longest = (int32_t)sley_max(heading.longest, peer->listed);
        peer->list = cells;
        cells += HEADING_CELLS + peer->listed;
    }
    sley_status st = sley_moe_store_reserve(&route->lists, cells, sizeof(struct sley_moe_arrival));
    if (st != SLEY_OK)
        return st;
    struct sley_moe_arrival *lists = route->lists.data;
    for (struct sley_moe_peer *peer = route->peers; peer < route->peers + size; peer++) {
        heading.arrivals = (int32_t)peer->listed;
        memcpy(lists + peer->list, &heading, sizeof heading);
        peer->listed = 0;
    }
    for (int32_t token = 0; token < heading.tokens; token++) {
        struct sley_moe_leg *legs = sley_moe_legs_of(route, token);
        for (int leg = 0; leg < route->legs_a_token; leg++) {
            if (legs[leg].rank < 0)
                continue;
            struct sley_moe_peer *peer = &route->peers[legs[leg].rank];
            lists[peer->list + HEADING_CELLS + peer->listed] =
                (struct sley_moe_arrival){token, (uint16_t)leg, (uint16_t)legs[leg].row};
            legs[leg].row = (int32_t)peer->listed++;
        }
    }
    return SLEY_OK;
}

static int64_t bytes_in(int64_t cells)
{
    return cells * (int64_t)sizeof(struct sley_moe_arrival);
}

static sley_status send_lists(void *arg, const struct sley_rounds_step *round)
{
    const struct routing *self = arg;
    const struct sley_moe_arrival *lists = self->route->lists.data;
    int64_t sent = round->index * self->piece;
    sley_status st = SLEY_OK;
    for (int r = 0; st == SLEY_OK && r < self->comm->size; r++) {
        const struct sley_moe_peer *peer = &self->route->peers[r];
        int64_t cells = sley_min(HEADING_CELLS + peer->listed - sent, self->piece);
        if (cells > 0)
            st = sley_rounds_put(round, r, bytes_in(self->comm->rank * self->piece),
                                 lists + peer->list + sent, bytes_in(cells));
    }
    return st;
}

static const char *piece_from(const struct routing *self, const struct sley_rounds_step *round,
                              int rank)
{
    return sley_rounds_slot(round, self->comm->rank) + bytes_in(rank * self->piece);
}

static void blame(const struct routing *self, int rank, const struct heading *heading)
{
    struct sley_moe_verdict *verdict = self->verdict;
    int experts = self->route->moe->experts;
    if (!sley_moe_verdict_add(verdict, self->comm, rank))
        return;
    sley_append(verdict->message, sizeof verdict->message,
                "token %" PRId32 " of rank %d chooses expert %" PRId64 ", ", heading->bad_token,
                rank, heading->bad_id);
    if (heading->bad_id >= 0 && heading->bad_id < experts)
        sley_append(verdict->message, sizeof verdict->message, "which no rank holds");
    else
        sley_append(verdict->message, sizeof verdict->message, "but the experts are 0 to %d",
                    experts - 1);
}

static sley_status read_headings(struct routing *self, const struct sley_rounds_step *round)
{
    sley_moe_route *route = self->route;
    int64_t longest = 0;
    route->most_tokens = 0;
    for (int r = 0; r < self->comm->size; r++) {
        struct heading heading;
        memcpy(&heading, piece_from(self, round, r), sizeof heading);
        if (heading.bad_token >= 0)
            blame(self, r, &heading);
        route->peers[r].first = self->rows;
        route->peers[r].count = heading.arrivals;
        self->rows += heading.arrivals;
        route->most_tokens = sley_max(route->most_tokens, heading.tokens);
        longest = sley_max(longest, heading.longest);
    }
    if (self->verdict->count == 0)
        self->job.count = sley_div_up(HEADING_CELLS + longest, self->piece);
    if (self->rows > INT32_MAX)
        return sley_fail(SLEY_EINVAL, "it would get %" PRId64 " rows; the most is %" PRId32,
                         self->rows, INT32_MAX);
    sley_status st = sley_moe_store_reserve(&route->row_of, self->rows, sizeof(int32_t));
    if (st != SLEY_OK)
        return st;
    return sley_moe_store_reserve(&route->arrivals, self->rows, sizeof(struct sley_moe_arrival));
}

static sley_status read_lists(void *arg, const struct sley_rounds_step *round)
{
    struct routing *self = arg;
    sley_status st = round->index == 0 ? read_headings(self, round) : SLEY_OK;
    int64_t skipped = round->index == 0 ? HEADING_CELLS : 0;
    int64_t known = round->index * self->piece + skipped - HEADING_CELLS;
    for (int r = 0; st == SLEY_OK && r < self->comm->size; r++) {
        const struct sley_moe_peer *peer = &self->route->peers[r];
        int64_t cells = sley_min(peer->count - known, self->piece - skipped);
        if (cells > 0)
            memcpy((struct sley_moe_arrival *)self->route->arrivals.data + peer->first + known,
                   piece_from(self, round, r) + bytes_in(skipped), bytes_in(cells));
    }
    return st;
}

/* A stable counting sort of the arrivals by slot. */
static void assign_rows(sley_moe_route *route, int64_t rows)
{
    int rank = route->moe->comm->rank;
    int slots = sley_moe_slots(route->moe, rank);
    const struct sley_moe_arrival *arrivals = route->arrivals.data;
    int32_t *row_of = route->row_of.data;
    int32_t *next = route->slot_ends;
    memset(next, 0, slots * sizeof *next);
    for (int64_t i = 0; i < rows; i++)
        next[arrivals[i].slot]++;
    int32_t start = 0;
    for (int slot = 0; slot < slots; slot++) {
        int32_t count = next[slot];
        next[slot] = start;
        start += count;
    }
    for (int64_t i = 0; i < rows; i++)
        row_of[i] = next[arrivals[i].slot]++;
    const struct sley_moe_peer *own = &route->peers[rank];
    for (int64_t i = own->first; i < own->first + own->count; i++)
        sley_moe_legs_of(route, arrivals[i].token)[arrivals[i].leg].row = row_of[i];
}

sley_status sley_moe_find_route(sley_moe_route *route, struct sley_moe_verdict *verdict,
                                const struct sley_call *call, const sley_tensor *ids,
                                const sley_tensor *mask)
{
    const sley_moe *moe = route->moe;
    atomic_store(&route->rows, -1);
    route->origin = call->number;
    route->tokens = ids->shape[0];
    route->top_k = (int)ids->shape[1];
    route->legs_a_token = (route->top_k + moe->shared_experts) * moe->tensor_ranks;
    sley_status st = sley_moe_store_reserve(&route->legs, route->tokens * route->legs_a_token,
                                            sizeof(struct sley_moe_leg));
    if (st == SLEY_OK)
        st = make_lists(route, set_all_legs(route, ids, mask));
    if (st != SLEY_OK)
        return st;

    int64_t lines = moe->rounds->slot_bytes / call->comm->size / SLEY_LINE;
    struct routing self = {route, call->comm, verdict,
                           .job = {.count = 1, .write = send_lists, .read = read_lists, &self},
                           .piece = lines * SLEY_LINE / bytes_in(1)};
    st = sley_rounds_run(moe->rounds, call, &self.job);
    if (st == SLEY_OK && verdict->count == 0) {
        assign_rows(route, self.rows);
        atomic_store(&route->rows, self.rows);
    }
    return st;
}

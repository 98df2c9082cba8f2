#include "fused/moe/collect.h"

#include "fused/moe/cut.h"
#include "fused/moe/operands.h"
#include "kernel/token.h"

struct combine {
    sley_moe_route *route;
    const sley_comm *comm;
    const struct sley_moe_collection *args;
    struct sley_moe_cut cut;
    int64_t row_size, y_size; /* of an element */
    /* A pair's rows lie on the sender's board with no gaps, so that each turn of the slots uses
     * the same lines. With more senders, every leg of every token has its place. */
    bool paired;

    /* What is being written or read. */
    const struct sley_rounds_step *round;
    struct sley_moe_piece piece;
    int64_t first_listed; /* of the rows that are read from a pair's board */
};

static int64_t offset_of(const struct combine *self, int64_t token, int leg)
{
    return ((token - self->piece.first) * self->route->legs_a_token + leg) * self->cut.pitch;
}

static const char *row_at(const struct combine *self, int64_t row)
{
    return sley_operand_at(&self->args->rows, self->row_size, row, self->piece.column);
}

static int64_t place_of(const struct combine *self, int64_t arrival)
{
    const struct sley_moe_arrival *arrivals = self->route->arrivals.data;
    return offset_of(self, arrivals[arrival].token, arrivals[arrival].leg);
}

static const char *result_of(const struct combine *self, int64_t arrival)
{
    return row_at(self, ((const int32_t *)self->route->row_of.data)[arrival]);
}

/* Where an arrival's result goes, for a rank of this host. */
static char *outgoing_at(const struct combine *self, int rank, int64_t arrival)
{
    if (!self->paired)
        return sley_rounds_slot(self->round, rank) + place_of(self, arrival);
    return sley_rounds_board(self->round, self->comm->rank) +
           (arrival - self->route->peers[rank].begin) * self->cut.pitch;
}

/* Where the result of a leg that ends on another rank has come. */
static const char *incoming_at(const struct combine *self, int64_t token, int leg)
{
    if (!self->paired)
        return sley_rounds_slot(self->round, self->comm->rank) + offset_of(self, token, leg);
    const struct sley_moe_leg *sent = &sley_moe_legs_of(self->route, token)[leg];
    return sley_rounds_board(self->round, sent->rank) +
           (sent->row - self->first_listed) * self->cut.pitch;
}

static int64_t find_first_listed(const struct combine *self)
{
    for (int64_t token = self->piece.first; token < self->piece.own_end; token++) {
        const struct sley_moe_leg *legs = sley_moe_legs_of(self->route, token);
        for (int leg = 0; leg < self->route->legs_a_token; leg++) {
            if (legs[leg].rank == 1 - self->comm->rank)
                return legs[leg].row;
        }
    }
    return 0;
}

static sley_status send_rows(const struct combine *self, int rank)
{
    const struct sley_moe_peer *peer = &self->route->peers[rank];
    sley_status st = SLEY_OK;
    for (int64_t i = peer->begin; st == SLEY_OK && i < peer->end; i++)
        st = sley_rounds_put(self->round, rank, place_of(self, i), result_of(self, i),
                             self->piece.columns * self->row_size);
    return st;
}

static void put_within_host(void *arg, int thread, int threads)
{
    const struct combine *self = arg;
    const struct sley_hosts *hosts = &self->round->rounds->hosts;
    int host = hosts->host_of[self->comm->rank];
    struct sley_hand_over copies = {.bytes = self->piece.columns * self->row_size};
    for (int local = 0; local < sley_host_size(hosts, host); local++) {
        int rank = sley_host_rank(hosts, host, local);
        for (int64_t i = sley_moe_first_share(self->route, rank, thread, threads);
             rank != self->comm->rank && i < self->route->peers[rank].end; i += threads)
            sley_moe_hand_over(self->comm, &copies, outgoing_at(self, rank, i), result_of(self, i));
    }
    self->comm->family->token->hand_over(&copies);
}

static sley_status return_rows(void *arg, const struct sley_rounds_step *round)
{
    struct combine *self = arg;
    sley_moe_route *route = self->route;
    const sley_comm *comm = self->comm;
    self->round = round;
    self->piece = sley_moe_piece(route, &self->cut, round->index);
    if (self->piece.columns == 0)
        return SLEY_OK;
    int64_t rows = sley_moe_advance(route, &self->piece);
    sley_status st = SLEY_OK;
    for (int i = 1; round->rounds->hosts.count > 1 && st == SLEY_OK && i < comm->size; i++) {
        int rank = (comm->rank + i) % comm->size;
        if (!sley_region_is_direct(&round->rounds->region, rank))
            st = send_rows(self, rank);
    }
    sley_moe_share(route->moe, rows * self->piece.columns * self->row_size, put_within_host, self);
    return st;
}

static float weight_of(const struct combine *self, int64_t token, int leg)
{
    int choice = leg / self->route->moe->tensor_ranks;
    float weight = 1;
    if (choice < self->args->weights.shape[1])
        memcpy(&weight, sley_operand_at(&self->args->weights, sizeof weight, token, choice),
               sizeof weight);
    return weight;
}

static void sum_token(const struct combine *self, int64_t token)
{
    const struct sley_moe_collection *args = self->args;
    const struct sley_moe_piece *piece = &self->piece;
    const struct sley_moe_leg *legs = sley_moe_legs_of(self->route, token);
    const char *rows[SLEY_MAX_ROWS_PER_TOKEN];
    float weights[SLEY_MAX_ROWS_PER_TOKEN];
    bool staged[SLEY_MAX_ROWS_PER_TOKEN];
    int count = 0;
    for (int leg = 0; leg < self->route->legs_a_token; leg++) {
        if (legs[leg].rank < 0)
            continue;
        staged[count] = legs[leg].rank != self->comm->rank;
        rows[count] = staged[count] ? incoming_at(self, token, leg) : row_at(self, legs[leg].row);
        weights[count++] = weight_of(self, token, leg);
    }
    char *y = sley_operand_at(&args->y, self->y_size, token, 0);
    self->comm->family->token->weighted_sum(&(struct sley_weighted_sum){
        y + piece->column * self->y_size, args->y.dtype, args->rows.dtype, count, rows, weights,
        piece->columns, staged});
    if (args->has_norm && piece->column + piece->columns == self->cut.width)
        sley_epilogue_row(&args->norm, self->comm->family, &args->y, token, y);
}

static void sum_tokens(void *arg, int thread, int threads)
{
    const struct combine *self = arg;
    for (int64_t token = self->piece.first + thread; token < self->piece.own_end; token += threads)
        sum_token(self, token);
}

static sley_status sum_rows(void *arg, const struct sley_rounds_step *round)
{
    struct combine *self = arg;
    const struct sley_moe_piece *piece = &self->piece;
    self->round = round;
    self->piece = sley_moe_piece(self->route, &self->cut, round->index);
    self->first_listed = self->paired ? find_first_listed(self) : 0;
    int64_t token_bytes = (self->route->legs_a_token + 1) * piece->columns * self->row_size;
    sley_moe_share(self->route->moe, (piece->own_end - piece->first) * token_bytes, sum_tokens,
                   self);
    return SLEY_OK;
}

sley_status sley_moe_collect(sley_moe_route *route, const struct sley_call *call,
                             const struct sley_moe_collection *collection)
{
    struct sley_rounds *rounds = route->moe->rounds;
    struct combine self = {route,
                           call->comm,
                           collection,
                           .row_size = (int64_t)sley_dtype_size(collection->rows.dtype),
                           .y_size = (int64_t)sley_dtype_size(collection->y.dtype),
                           .paired = sley_rounds_are_paired(rounds)};
    self.cut = sley_moe_cut(route, (struct sley_moe_load){.room = rounds->slot_bytes,
                                                          .rows = sley_max(route->legs_a_token, 1),
                                                          .width = collection->y.shape[1],
                                                          .element_bytes = self.row_size});
    return sley_rounds_run(
        rounds, call,
        &(struct sley_rounds_job){self.cut.rounds, false, return_rows, sum_rows, &self});
}

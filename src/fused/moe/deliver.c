#include "fused/moe/deliver.h"

#include "collective/claim.h"
#include "fused/moe/cut.h"
#include "fused/moe/operands.h"
#include "kernel/bypass.h"
#include "kernel/token.h"

#include <inttypes.h>

/* Rows that take this much would only sweep the caches, so their stores bypass them. */
#define BYPASS_BYTES (8 << 20)
#define BYPASS_ROW_BYTES 1024

/* A board's first line has this in round 0. The tokens follow; a quantised one ends with its scale.
 */
struct heading {
    int64_t rows, capacity;
};

struct dispatch {
    sley_moe_route *route;
    const sley_comm *comm;
    const struct sley_moe_delivery *args;
    struct sley_moe_verdict *verdict;
    struct sley_rounds_job job;
    struct sley_moe_cut cut;
    int64_t x_size, row_size; /* of an element */
    bool bypass;
    float scale; /* of a token that takes several strips */

    /* What is being written or read. */
    const struct sley_rounds_step *round;
    struct sley_moe_piece piece;
};

static int64_t offset_of(const struct dispatch *self, int64_t token)
{
    return SLEY_LINE + (token - self->piece.first) * self->cut.pitch;
}

static const char *x_at(const struct dispatch *self, int64_t token, int64_t column)
{
    return sley_operand_at(&self->args->x, self->x_size, token, column);
}

/* A rank reads its own tokens where they lie, unless they are to be quantised. */
static bool needs_board(const struct dispatch *self, int reader)
{
    return reader != self->comm->rank || self->args->quantize;
}

static bool is_wanted(const struct dispatch *self, int64_t token)
{
    const struct sley_moe_leg *legs = sley_moe_legs_of(self->route, token);
    for (int leg = 0; leg < self->route->legs_a_token; leg++) {
        if (legs[leg].rank >= 0 && needs_board(self, legs[leg].rank))
            return true;
    }
    return false;
}

static void pin_quantized(struct dispatch *self, char *place, int64_t token)
{
    const struct sley_token_kernels *kernels = self->comm->family->token;
    const struct sley_moe_piece *piece = &self->piece;
    sley_dtype dtype = self->args->x.dtype;
    float scale = piece->column == 0
                      ? kernels->int8_scale(x_at(self, token, 0), dtype, self->cut.width)
                      : self->scale;
    if (self->cut.strips > 1)
        self->scale = scale;
    kernels->quantize((int8_t *)place, x_at(self, token, piece->column), dtype, piece->columns,
                      scale);
    memcpy(place + piece->columns, &scale, sizeof scale);
}

static void pin_tokens(void *arg, int thread, int threads)
{
    struct dispatch *self = arg;
    const struct sley_moe_piece *piece = &self->piece;
    char *board = sley_rounds_board(self->round, self->comm->rank);
    struct sley_hand_over copies = {.bytes = piece->columns * self->x_size};
    for (int64_t token = piece->first + thread; token < piece->own_end; token += threads) {
        if (!is_wanted(self, token))
            continue;
        char *place = board + offset_of(self, token);
        if (self->args->quantize)
            pin_quantized(self, place, token);
        else
            sley_moe_hand_over(self->comm, &copies, place, x_at(self, token, piece->column));
    }
    self->comm->family->token->hand_over(&copies);
}

static sley_status share_token(const struct dispatch *self, int64_t token)
{
    const struct sley_hosts *hosts = &self->round->rounds->hosts;
    const struct sley_moe_leg *legs = sley_moe_legs_of(self->route, token);
    struct sley_rankset served = {0}; /* hosts */
    sley_rankset_add(&served, hosts->host_of[self->comm->rank]);
    sley_status st = SLEY_OK;
    for (int leg = 0; st == SLEY_OK && leg < self->route->legs_a_token; leg++) {
        if (legs[leg].rank < 0 || sley_rankset_has(&served, hosts->host_of[legs[leg].rank]))
            continue;
        int host = hosts->host_of[legs[leg].rank];
        sley_rankset_add(&served, host);
        st = sley_rounds_share(self->round, host, offset_of(self, token), self->cut.pitch);
    }
    return st;
}

static sley_status pin_heading(const struct dispatch *self)
{
    const struct sley_hosts *hosts = &self->round->rounds->hosts;
    struct heading heading = {sley_moe_route_rows(self->route), self->args->capacity};
    memcpy(sley_rounds_board(self->round, self->comm->rank), &heading, sizeof heading);
    sley_status st = SLEY_OK;
    for (int host = 0; st == SLEY_OK && host < hosts->count; host++) {
        if (host != hosts->host_of[self->comm->rank])
            st = sley_rounds_share(self->round, host, 0, SLEY_LINE);
    }
    return st;
}

static sley_status write_board(void *arg, const struct sley_rounds_step *round)
{
    struct dispatch *self = arg;
    const struct sley_moe_piece *piece = &self->piece;
    self->round = round;
    self->piece = sley_moe_piece(self->route, &self->cut, round->index);
    sley_status st = round->index == 0 ? pin_heading(self) : SLEY_OK;
    if (piece->columns == 0)
        return st;
    sley_moe_share(self->route->moe,
                   (piece->own_end - piece->first) * piece->columns * self->x_size, pin_tokens,
                   self);
    for (int64_t token = piece->first;
         round->rounds->hosts.count > 1 && st == SLEY_OK && token < piece->own_end; token++)
        st = share_token(self, token);
    return st;
}

static void read_headings(const struct dispatch *self)
{
    struct sley_moe_verdict *verdict = self->verdict;
    for (int r = 0; r < self->comm->size; r++) {
        struct heading heading;
        memcpy(&heading, sley_rounds_board(self->round, r), sizeof heading);
        if (heading.rows > heading.capacity && sley_moe_verdict_add(verdict, self->comm, r))
            sley_append(verdict->message, sizeof verdict->message,
                        "rank %d needs %" PRId64 " rows, but its output has room for %" PRId64, r,
                        heading.rows, heading.capacity);
    }
}

static char *row_at(const struct dispatch *self, int64_t row)
{
    return sley_operand_at(&self->args->rows, self->row_size, row, self->piece.column);
}

static void scale_back(const struct dispatch *self, int64_t row, const char *from)
{
    float scale;
    memcpy(&scale, from + self->piece.columns, sizeof scale);
    self->comm->family->token->weighted_sum(
        &(struct sley_weighted_sum){row_at(self, row), self->args->rows.dtype, SLEY_I8, 1, &from,
                                    &scale, .count = self->piece.columns});
}

static void copy_row(const struct dispatch *self, int64_t row, const char *from)
{
    int64_t bytes = self->piece.columns * self->row_size;
    if (sley_operand_given(&self->args->scales))
        memcpy(sley_operand_at(&self->args->scales, sizeof(float), row, 0), from + bytes,
               sizeof(float));
    if (self->bypass)
        sley_bypass_copy(row_at(self, row), from, bytes);
    else
        memcpy(row_at(self, row), from, bytes);
}

/* A token is scaled back once, and its further rows are copies of that one. */
static void take_rows_of(const struct dispatch *self, int rank, int thread, int threads)
{
    const sley_moe_route *route = self->route;
    const struct sley_moe_arrival *arrivals = route->arrivals.data;
    const int32_t *row_of = route->row_of.data;
    const char *board = needs_board(self, rank) ? sley_rounds_board(self->round, rank) : NULL;
    bool scales_back = self->args->quantize && self->args->rows.dtype != SLEY_I8;
    int64_t scaled = -1; /* the latest arrival that was */
    for (int64_t i = sley_moe_first_share(route, rank, thread, threads); i < route->peers[rank].end;
         i += threads) {
        int64_t token = arrivals[i].token;
        const char *from =
            board ? board + offset_of(self, token) : x_at(self, token, self->piece.column);
        if (!scales_back) {
            copy_row(self, row_of[i], from);
        } else if (scaled >= 0 && arrivals[scaled].token == token) {
            copy_row(self, row_of[i], row_at(self, row_of[scaled]));
        } else {
            scale_back(self, row_of[i], from);
            scaled = i;
        }
    }
}

static void take_rows(void *arg, int thread, int threads)
{
    const struct dispatch *self = arg;
    for (int rank = 0; rank < self->comm->size; rank++)
        take_rows_of(self, rank, thread, threads);
    if (self->bypass)
        sley_bypass_fence();
}

static void claim_board(const struct dispatch *self)
{
    if (!sley_rounds_are_paired(self->round->rounds) || self->args->quantize)
        return;
    const struct sley_moe_arrival *arrivals = self->route->arrivals.data;
    const struct sley_moe_peer *peer = &self->route->peers[1 - self->comm->rank];
    const char *board = sley_rounds_board(self->round, 1 - self->comm->rank);
    for (int64_t i = peer->begin; i < peer->end; i++) {
        if (i == peer->begin || arrivals[i].token != arrivals[i - 1].token)
            sley_claim_lines(board + offset_of(self, arrivals[i].token),
                             self->piece.columns * self->x_size);
    }
}

static sley_status read_boards(void *arg, const struct sley_rounds_step *round)
{
    struct dispatch *self = arg;
    self->round = round;
    if (round->index == 0)
        read_headings(self);
    if (self->verdict->count > 0) {
        self->job.count = sley_min(self->job.count, 2);
        return SLEY_OK;
    }
    self->piece = sley_moe_piece(self->route, &self->cut, round->index);
    int64_t rows = sley_moe_advance(self->route, &self->piece);
    sley_moe_share(self->route->moe, rows * self->piece.columns * self->row_size, take_rows, self);
    claim_board(self);
    return SLEY_OK;
}

sley_status sley_moe_deliver(sley_moe_route *route, struct sley_moe_verdict *verdict,
                             const struct sley_call *call, const struct sley_moe_delivery *delivery)
{
    struct sley_rounds *rounds = route->moe->rounds;
    struct dispatch self = {route,
                            call->comm,
                            delivery,
                            verdict,
                            .x_size = (int64_t)sley_dtype_size(delivery->x.dtype),
                            .row_size = (int64_t)sley_dtype_size(delivery->rows.dtype)};
    self.cut = sley_moe_cut(route, (struct sley_moe_load){
                                       .room = rounds->board_bytes - SLEY_LINE,
                                       .rows = 1,
                                       .width = delivery->x.shape[1],
                                       .element_bytes = delivery->quantize ? 1 : self.x_size,
                                       .extra = delivery->quantize ? sizeof(float) : 0,
                                   });
    int64_t row_bytes = self.cut.width * self.row_size;
    self.bypass =
        row_bytes >= BYPASS_ROW_BYTES && sley_moe_route_rows(route) >= BYPASS_BYTES / row_bytes;
    self.job = (struct sley_rounds_job){self.cut.rounds, true, write_board, read_boards, &self};
    return sley_rounds_run(rounds, call, &self.job);
}

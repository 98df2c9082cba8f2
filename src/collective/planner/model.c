#include "collective/planner/model.h"

#include "collective/across/across.h"

#include <math.h>

/* A sleeping thread takes tens of microseconds to join in, so it must bring this much work. */
#define BYTES_A_CHANNEL (INT64_C(512) * 1024)

/* A rank's flag reads overlap, so each costs this much of a whole transfer. */
#define FLAG_SHARE 0.25

/* Taking a line back from its readers costs about this many reads of it. */
#define RECLAIM_IN_READS 3

/* A pipeline's slots must stay in a core's cache, and all ranks' in the shared one, with room to
 * spare for the buffers' own lines. */
#define CHUNKS_IN_CORE_CACHE 4
#define CHUNKS_IN_SHARED_CACHE 8
#define LEAST_CHUNK_KIB 32

/* Ranks that wait keep taking turns too, so with this many to a core a switch costs double. */
#define TURNS_TO_DOUBLE 32

void sley_model_fit(struct sley_model *model, struct sley_caches caches,
                    const struct sley_profile *profile)
{
    static const int64_t usual[][SLEY_FIGURES] = {
        [SLEY_DISTANCE_CACHE] = {80, 3000, 40000, 20000, 12000},
        [SLEY_DISTANCE_PACKAGE] = {200, 3000, 40000, 10000, 12000},
        [SLEY_DISTANCE_MACHINE] = {350, 3000, 40000, 6000, 9000},
    };
    model->caches = caches;
    for (int i = 0; i < SLEY_FIGURES; i++)
        model->figures[i] = profile->figures[i] ? profile->figures[i] : usual[caches.distance][i];
}

static int64_t protocol_for(const struct sley_model *model, const struct sley_method *method,
                            int64_t wanted, const sley_query *query)
{
    int64_t bytes = sley_query_bytes(query);
    bool fits = method->in_line && bytes * sley_method_widening(method, (sley_dtype)query->dtype) <=
                                       SLEY_EXCHANGE_INLINE;
    if (method == &sley_flag_in_line || (fits && wanted <= SLEY_PROTOCOL_LINE))
        return SLEY_PROTOCOL_LINE;
    if (wanted > SLEY_PROTOCOL_LINE)
        return wanted;
    return sley_caches_outgrown(model->caches, model->ranks, bytes) ? SLEY_PROTOCOL_STREAMING
                                                                    : SLEY_PROTOCOL_CACHED;
}

static int64_t chunk_for(const struct sley_model *model, const struct sley_method *method,
                         const sley_choice *choice, const sley_query *query)
{
    if (choice->protocol == SLEY_PROTOCOL_LINE)
        return SLEY_EXCHANGE_INLINE;
    int64_t room = model->staging_bytes / sley_method_widening(method, (sley_dtype)query->dtype);
    int64_t most = sley_max(method->spreads ? room : room / model->ranks, SLEY_LINE);
    if (choice->chunk_bytes > 0)
        return sley_min(choice->chunk_bytes, most);
    int64_t kib = model->caches.shared_kib / (CHUNKS_IN_SHARED_CACHE * model->ranks);
    /* Ranks that take turns empty each other's own caches anyway, and each step costs a turn. */
    if (!model->crowded)
        kib = sley_min(kib, model->caches.core_kib / CHUNKS_IN_CORE_CACHE * choice->channels);
    /* An owner reads a flag of every rank for each chunk, so its piece must be worth that. */
    int64_t least_kib = sley_max(LEAST_CHUNK_KIB * choice->channels, model->ranks);
    return sley_min(most, 1024 * sley_max(kib, least_kib));
}

static int widening_of(const sley_query *query)
{
    return sley_widening((sley_op)query->op, (sley_dtype)query->dtype);
}

static void complete_across(const struct sley_model *model, sley_choice *choice,
                            const sley_query *query)
{
    const struct sley_across_method *method = sley_method_of(choice->algorithm)->across;
    int64_t wanted =
        choice->chunk_bytes ? choice->chunk_bytes : sley_network_chunk(&model->network);
    if (choice->algorithm == SLEY_ALGORITHM_IN_NETWORK)
        wanted = sley_min(wanted, model->offer.bytes / widening_of(query));
    choice->protocol = SLEY_PROTOCOL_CACHED;
    choice->channels = 1;
    choice->chunk_bytes = sley_min(wanted, method->room(model->ranks, widening_of(query)));
}

void sley_model_complete(const struct sley_model *model, sley_choice *choice,
                         const sley_query *query)
{
    const struct sley_method *method = sley_method_of(choice->algorithm);
    if (method->across) {
        complete_across(model, choice, query);
        return;
    }
    choice->protocol = protocol_for(model, method, choice->protocol, query);
    if (choice->channels == 0 && !model->crowded)
        choice->channels = sley_query_bytes(query) / BYTES_A_CHANNEL;
    choice->channels = sley_max(sley_min(choice->channels, model->threads), 1);
    choice->chunk_bytes = chunk_for(model, method, choice, query);
}

double sley_model_time(const struct sley_model *model, const sley_choice *choice,
                       const sley_query *query, bool in_windows)
{
    const struct sley_method *method = sley_method_of(choice->algorithm);
    const int64_t *figures = model->figures;
    int64_t bytes = sley_query_bytes(query);
    if (method->across)
        return method->across->time(
            &model->network,
            &(struct sley_traffic){(double)bytes, (double)choice->chunk_bytes, widening_of(query)});
    struct sley_load load = {.ranks = model->ranks,
                             .chunks = sley_max(sley_div_up(bytes, choice->chunk_bytes), 1),
                             .widening = sley_method_widening(method, (sley_dtype)query->dtype),
                             .copy = 1e3 / (double)figures[SLEY_FIGURE_COPY_MB_S],
                             .peer = 1e3 / (double)figures[SLEY_FIGURE_PEER_MB_S]};
    load.reclaim = RECLAIM_IN_READS * load.peer;
    struct sley_cost cost = in_windows ? sley_windows_cost(&load) : method->cost(&load);

    /* Data outside its flag's line is a second transfer, which cannot start before the first. */
    double transfers = choice->protocol == SLEY_PROTOCOL_LINE ? 1 : 2;
    double hop = (double)figures[SLEY_FIGURE_LATENCY_NS] * transfers;
    /* The input is read and the output written; unless streamed, that is read first too. */
    double passes = choice->protocol == SLEY_PROTOCOL_STREAMING ? 2 : 3;
    double memory = sley_caches_outgrown(model->caches, model->ranks, bytes)
                        ? passes * 1e3 / (double)figures[SLEY_FIGURE_MEMORY_MB_S]
                        : 0;
    double busiest = (cost.busiest + memory) / (double)choice->channels;
    if (!model->crowded)
        return (cost.hops + FLAG_SHARE * cost.flags) * hop + (double)bytes * busiest;
    /* Ranks take turns on the cores, so the work of all counts, and a hop is a round of turns. A
     * rank comes back to cold caches, so each flag costs it a whole transfer. */
    double turns = fmax((double)model->ranks / model->cpus, 1);
    double evenness = cost.busiest > 0 ? cost.mean / cost.busiest : 1;
    double turn = (double)figures[SLEY_FIGURE_SWITCH_NS] * (1 + turns / TURNS_TO_DOUBLE);
    return cost.hops * (hop + turns * turn) + cost.flags * hop * fmax(evenness * turns, 1) +
           (double)bytes * fmax(busiest, (cost.mean + memory) * turns);
}

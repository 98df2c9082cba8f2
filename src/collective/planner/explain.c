/* The planner's reasons in words, for ranks that have not been started. */
#include "collective/planner/decide.h"

#include "base/fpmode.h"
#include "base/options.h"
#include "base/settings.h"
#include "comm/config.h"

#include <inttypes.h>

struct page {
    char *text;
    size_t capacity;
};

#define SAY(...) sley_append(page.text, page.capacity, __VA_ARGS__)

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

static sley_status read_query(sley_query *query, const sley_query *given)
{
    sley_status st = given ? sley_options_read(query, sizeof *query, given, "sley_query")
                           : sley_fail_null("query");
    if (st != SLEY_OK)
        return st;
    if (query->ranks < 1 || query->ranks > SLEY_MAX_RANKS)
        return sley_fail(SLEY_EINVAL, "ranks is %" PRId64 "; a communicator has 1 to %d",
                         query->ranks, SLEY_MAX_RANKS);
    if (query->threads < 0 || query->threads > SLEY_MAX_THREADS)
        return sley_fail(SLEY_EINVAL,
                         "threads is %" PRId64 "; a rank has 1 to %d, or 0 for its share",
                         query->threads, SLEY_MAX_THREADS);
    if (query->hosts < 0 || query->hosts > query->ranks)
        return sley_fail(SLEY_EINVAL,
                         "hosts is %" PRId64 "; it must be from 1 to the %" PRId64 " ranks",
                         query->hosts, query->ranks);
    query->hosts = sley_max(query->hosts, 1);
    return sley_query_check(query);
}

static struct sley_network_model foresee_network(const sley_query *query,
                                                 const struct sley_profile *profile)
{
    uint16_t labels[SLEY_MAX_RANKS];
    for (int rank = 0; rank < query->ranks; rank++)
        labels[rank] = (uint16_t)(rank * query->hosts / query->ranks);
    struct sley_hosts hosts;
    struct sley_subtrees subtrees;
    sley_hosts_init(&hosts, labels, (int)query->ranks);
    sley_subtrees_find(&subtrees, &hosts);
    return sley_network_of(&hosts, &subtrees, profile);
}

/* The model that start-up would arrive at. Fills in the query's threads. */
static struct sley_model foresee(sley_query *query, const struct sley_profile *profile)
{
    struct sley_cpus cpus;
    sley_cpus_read(&cpus);
    int64_t usable = sley_min(CPU_COUNT(&cpus.mask), cpus.quota);
    if (query->hosts > 1) {
        usable = query->ranks;
        query->threads = 1;
    }
    if (query->threads == 0)
        query->threads = sley_setting_number(SLEY_SETTING_THREADS);
    if (query->threads == 0)
        query->threads = sley_min(sley_max(usable / query->ranks, 1), SLEY_MAX_THREADS);
    struct sley_model model = {.ranks = (int)query->ranks,
                               .threads = (int)query->threads,
                               .cpus = (int)usable,
                               .crowded = query->ranks * query->threads > usable,
                               .staging_bytes = sley_setting_number(SLEY_SETTING_STAGING_BYTES),
                               .network = foresee_network(query, profile)};
    if (model.staging_bytes == 0)
        model.staging_bytes = sley_config_usual_staging(query->threads);
    sley_model_fit(
        &model, sley_model_needs_caches(query) ? sley_caches_find(&cpus.mask) : SLEY_USUAL_CACHES,
        profile);
    return model;
}

static void say_network(struct page page, const struct sley_judge *judge)
{
    const struct sley_network_model *network = &judge->model.network;
    SAY("Ranks: %d on %d hosts, which add up %d subtrees before they send\n", network->ranks,
        network->hosts, network->subtrees);
    SAY("Model: %.0f ns of latency and %.0f ns of work a message; %.1f GB/s a link\n",
        network->latency, network->message, 1 / network->byte);
    SAY("Profile: %s\n", judge->tuning->profile.figures[SLEY_FIGURE_NET_MB_S]
                             ? sley_profile_path()
                             : "none for the network, so those are usual figures for TCP");
}

static void say_model(struct page page, const struct sley_judge *judge, const sley_query *query)
{
    static const char *const distances[] = {[SLEY_DISTANCE_CACHE] = "under one cache",
                                            [SLEY_DISTANCE_PACKAGE] = "in one package",
                                            [SLEY_DISTANCE_MACHINE] = "in several packages"};
    const struct sley_model *model = &judge->model;
    const int64_t *figures = model->figures;
    SAY("Ranks: %d of %d thread%s on %d CPU%s%s\n", model->ranks, model->threads,
        plural(model->threads), model->cpus, plural(model->cpus),
        model->crowded ? ", so they take turns" : "");
    if (sley_model_needs_caches(query))
        SAY("Caches: %d KiB a core and %" PRIu32 " KiB shared; the CPUs are %s\n",
            model->caches.core_kib, model->caches.shared_kib, distances[model->caches.distance]);
    SAY("Model: %" PRId64 " ns a signal, %" PRId64 " ns a task switch; %.1f GB/s in a core, %.1f "
        "between cores, %.1f from memory\n",
        figures[SLEY_FIGURE_LATENCY_NS], figures[SLEY_FIGURE_SWITCH_NS],
        (double)figures[SLEY_FIGURE_COPY_MB_S] / 1e3, (double)figures[SLEY_FIGURE_PEER_MB_S] / 1e3,
        (double)figures[SLEY_FIGURE_MEMORY_MB_S] / 1e3);
    SAY("Profile: %s\n", judge->tuning->profile.present
                             ? sley_profile_path()
                             : "none, so those are usual figures; `sley tune` measures them");
}

static void say_times(struct page page, const struct sley_judge *judge, const sley_query *query,
                      const sley_choice *chosen)
{
    SAY("Modelled times, in microseconds:\n");
    for (int64_t algorithm = 1; sley_method_of(algorithm); algorithm++) {
        if (!sley_method_of(algorithm)->across != (query->hosts == 1))
            continue;
        SAY("  %-20s", sley_algorithm_name((sley_algorithm)algorithm));
        if (!sley_algorithm_serves(&judge->model, algorithm, query)) {
            SAY("%12s  cannot serve this call\n", "-");
            continue;
        }
        sley_choice choice = judge->tuning->forced;
        choice.algorithm = algorithm;
        sley_model_complete(&judge->model, &choice, query);
        bool is_chosen = algorithm == chosen->algorithm;
        bool barred = judge->tuning->deterministic && sley_method_of(algorithm)->reorders;
        SAY("%12.2f%s\n",
            sley_model_time(&judge->model, is_chosen ? chosen : &choice, query, false) / 1e3,
            is_chosen ? "  chosen"
            : barred  ? "  only by name, or under SLEY_DETERMINISTIC=off"
                      : "");
    }
    if (chosen->windows == SLEY_WINDOWS_DIRECT)
        SAY("  %-20s%12.2f  if every rank's buffers are in windows\n", "in windows",
            sley_model_time(&judge->model, chosen, query, true) / 1e3);
}

static void say_decision(struct page page, const struct sley_judge *judge, const sley_query *query,
                         const struct sley_decision *decision)
{
    static const char *const authors[] = {
        [SLEY_BY_MODEL] = "the model gives it the least time",
        [SLEY_BY_PROFILE] = "the profile found it fastest",
        [SLEY_BY_SETTING] = "SLEY_ALLREDUCE names it",
        [SLEY_BY_TUNER] = "the plug-in of SLEY_TUNER chose it",
    };
    if (query->ranks == 1) {
        SAY("Choice: a lone rank copies its input, and needs no algorithm\n");
        return;
    }
    SAY("Choice: ");
    sley_append_choice(page.text, page.capacity, sley_choice_pack(&decision->choice));
    SAY("\nReason: %s", authors[decision->author]);
    if (decision->passed_over)
        SAY("; %s was asked for, and cannot serve this call",
            sley_algorithm_name((sley_algorithm)decision->passed_over));
    SAY("\n");
    if (query->hosts > 1)
        say_network(page, judge);
    else
        say_model(page, judge, query);
    say_times(page, judge, query, &decision->choice);
}

sley_status sley_planner_explain(sley_choice *choice, char *text, size_t capacity,
                                 const sley_query *given)
{
    sley_query query = {0};
    struct sley_tuning tuning = {0};
    struct sley_judge judge = {0};
    sley_status st = read_query(&query, given);
    if (st == SLEY_OK)
        st = sley_settings_check();
    if (st == SLEY_OK)
        st = sley_tuning_read(&tuning, (int)query.ranks);
    if (st == SLEY_OK)
        st = sley_judge_open(&judge, &tuning);
    if (st != SLEY_OK)
        return st;

    sley_fpmode mode = sley_fpmode_enter();
    judge.model = foresee(&query, &tuning.profile);
    struct sley_decision decision;
    st = sley_decide(&judge, &decision, &query, NULL);
    if (st == SLEY_OK)
        st = sley_choice_write(choice, &decision.choice);
    if (st == SLEY_OK && text && capacity > 0) {
        *text = '\0';
        say_decision((struct page){text, capacity}, &judge, &query, &decision);
    }
    sley_fpmode_leave(mode);
    sley_judge_close(&judge);
    return st;
}

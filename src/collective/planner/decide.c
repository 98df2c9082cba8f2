#include "collective/planner/decide.h"

#include "base/tensor.h"
#include "kernel/reduce.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

sley_status sley_judge_open(struct sley_judge *judge, const struct sley_tuning *tuning)
{
    judge->tuning = tuning;
    if (!*tuning->tuner)
        return SLEY_OK;
    void *library = dlopen(tuning->tuner, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return sley_fail(SLEY_EINVAL, "cannot load SLEY_TUNER: %s", dlerror());
    void *symbol = dlsym(library, "sley_tuner_choose");
    if (!symbol) {
        dlclose(library);
        return sley_fail(SLEY_EINVAL, "SLEY_TUNER is %s, which does not define sley_tuner_choose",
                         tuning->tuner);
    }
    judge->library = library;
    memcpy(&judge->tuner, &symbol, sizeof symbol);
    return SLEY_OK;
}

void sley_judge_close(struct sley_judge *judge)
{
    if (judge->library)
        dlclose(judge->library);
}

static sley_status check_range(const char *name, int64_t value, int64_t high)
{
    if (value >= 0 && value <= high)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL, "%s is %" PRId64 "; it must be from 0 to %" PRId64, name, value,
                     high);
}

sley_status sley_choice_check(const sley_choice *choice)
{
    bool bad = check_range("algorithm", choice->algorithm, SLEY_ALGORITHM_IN_NETWORK) ||
               check_range("protocol", choice->protocol, SLEY_PROTOCOL_STREAMING) ||
               check_range("chunk_bytes", choice->chunk_bytes, SLEY_MAX_CHUNK_BYTES) ||
               check_range("channels", choice->channels, SLEY_MAX_THREADS) ||
               check_range("windows", choice->windows, SLEY_WINDOWS_DIRECT);
    return bad ? SLEY_EINVAL : SLEY_OK;
}

sley_status sley_choice_write(sley_choice *callers, const sley_choice *choice)
{
    if (!callers)
        return sley_fail_null("choice");
    size_t size = callers->size;
    if (size < sizeof *choice)
        return sley_fail(SLEY_EINVAL, "choice->size is %zu; set it to sizeof(sley_choice)", size);
    *callers = *choice;
    callers->size = size;
    return SLEY_OK;
}

sley_status sley_query_check(const sley_query *query)
{
    bool known = query->dtype == (sley_dtype)query->dtype;
    int64_t size = known ? (int64_t)sley_dtype_size((sley_dtype)query->dtype) : 0;
    if (size == 0)
        return sley_fail(SLEY_EINVAL, "dtype is %" PRId64 ", which is not a type", query->dtype);
    if (check_range("op", query->op, INT32_MAX) != SLEY_OK)
        return SLEY_EINVAL;
    return check_range("count", query->count, SLEY_MAX_EXTENT / size);
}

static bool is_offered(const struct sley_offer *offer, const sley_query *query)
{
    sley_dtype dtype = (sley_dtype)query->dtype;
    return query->count > 0 && sley_reduction_splits(dtype, (sley_op)query->op) &&
           (offer->dtypes >> sley_partial_dtype(dtype) & offer->ops >> query->op & 1);
}

bool sley_algorithm_serves(const struct sley_model *model, int64_t algorithm,
                           const sley_query *query)
{
    const struct sley_method *method = sley_method_of(algorithm);
    if (method == &sley_in_network)
        return is_offered(&model->offer, query);
    if (method->across)
        return query->hosts > 1;
    /* An empty call has no chunks, and must still hear from every rank. */
    if (query->count == 0)
        return method == &sley_flag_in_line;
    if (method->widens && !sley_reduction_splits((sley_dtype)query->dtype, (sley_op)query->op))
        return false;
    return !method->serves ||
           method->serves(sley_query_bytes(query), (sley_dtype)query->dtype, (sley_op)query->op);
}

static bool is_allowed(const struct sley_judge *judge, int64_t algorithm, const sley_query *query)
{
    const struct sley_method *method = sley_method_of(algorithm);
    bool exact = method == &sley_in_network && !sley_dtype_is_real((sley_dtype)query->dtype);
    return sley_algorithm_serves(&judge->model, algorithm, query) &&
           (method->across || query->hosts == 1) &&
           !(judge->tuning->deterministic && method->reorders && !exact);
}

static int64_t fastest(const struct sley_judge *judge, const sley_choice *wish,
                       const sley_query *query)
{
    int64_t best = SLEY_ALGORITHM_AUTO;
    double least = INFINITY;
    for (int64_t algorithm = 1; sley_method_of(algorithm); algorithm++) {
        if (!is_allowed(judge, algorithm, query))
            continue;
        sley_choice choice = *wish;
        choice.algorithm = algorithm;
        sley_model_complete(&judge->model, &choice, query);
        double time = sley_model_time(&judge->model, &choice, query, false);
        if (time < least) {
            least = time;
            best = algorithm;
        }
    }
    return best;
}

/* The work in windows is itself a two-shot, so naming any other algorithm rules it out. */
static int64_t window_use(const struct sley_model *model, const struct sley_decision *decision,
                          const sley_query *query)
{
    const sley_choice *choice = &decision->choice;
    if (choice->protocol == SLEY_PROTOCOL_LINE || sley_method_of(choice->algorithm)->across)
        return SLEY_WINDOWS_STAGED;
    if (choice->windows != SLEY_WINDOWS_AUTO)
        return choice->windows;
    bool direct = decision->author >= SLEY_BY_SETTING
                      ? choice->algorithm == SLEY_ALGORITHM_TWO_SHOT_PUT ||
                            choice->algorithm == SLEY_ALGORITHM_TWO_SHOT_GET
                      : sley_model_time(model, choice, query, true) <
                            sley_model_time(model, choice, query, false);
    return direct ? SLEY_WINDOWS_DIRECT : SLEY_WINDOWS_STAGED;
}

static void complete(const struct sley_judge *judge, struct sley_decision *decision,
                     const sley_query *query)
{
    sley_choice *choice = &decision->choice;
    if (choice->algorithm && !sley_algorithm_serves(&judge->model, choice->algorithm, query)) {
        decision->passed_over = choice->algorithm;
        choice->algorithm = SLEY_ALGORITHM_AUTO;
    }
    if (!choice->algorithm) {
        choice->algorithm = fastest(judge, choice, query);
        decision->author = SLEY_BY_MODEL;
    }
    sley_model_complete(&judge->model, choice, query);
    choice->windows = window_use(&judge->model, decision, query);
    choice->size = sizeof *choice;
}

static void overlay(struct sley_decision *decision, const sley_choice *over,
                    enum sley_author author)
{
    sley_choice *choice = &decision->choice;
    if (over->algorithm)
        decision->author = author;
    choice->algorithm = over->algorithm ? over->algorithm : choice->algorithm;
    choice->protocol = over->protocol ? over->protocol : choice->protocol;
    choice->chunk_bytes = over->chunk_bytes ? over->chunk_bytes : choice->chunk_bytes;
    choice->channels = over->channels ? over->channels : choice->channels;
    choice->windows = over->windows ? over->windows : choice->windows;
}

static void apply_profile(const struct sley_judge *judge, struct sley_decision *decision,
                          const sley_query *query)
{
    const struct sley_profile *profile = &judge->tuning->profile;
    for (int i = 0; i < profile->rule_count; i++) {
        const struct sley_rule *rule = &profile->rules[i];
        if (rule->threads != judge->model.threads || rule->cpus != judge->model.cpus ||
            rule->bytes < sley_query_bytes(query))
            continue;
        if (!rule->algorithm || is_allowed(judge, rule->algorithm, query))
            overlay(decision,
                    &(sley_choice){.algorithm = rule->algorithm,
                                   .protocol = rule->protocol,
                                   .chunk_bytes = rule->chunk_bytes,
                                   .channels = rule->channels},
                    SLEY_BY_PROFILE);
        return;
    }
}

static sley_status ask_tuner(const struct sley_judge *judge, struct sley_decision *decision,
                             const sley_query *query)
{
    const sley_choice proposed = decision->choice;
    sley_choice *choice = &decision->choice;
    sley_fail(SLEY_EINVAL, "it gave no reason");
    sley_status st = judge->tuner(choice, query);
    if (st == SLEY_OK)
        st = sley_choice_check(choice);
    if (st != SLEY_OK)
        return sley_fail(st, "the tuner %s failed: %s", judge->tuning->tuner, sley_last_error());
    if (choice->algorithm != proposed.algorithm) {
        decision->author = SLEY_BY_TUNER;
        if (choice->windows == proposed.windows)
            choice->windows = judge->tuning->forced.windows;
        if (proposed.protocol == SLEY_PROTOCOL_LINE && choice->chunk_bytes == proposed.chunk_bytes)
            choice->chunk_bytes = 0;
    }
    complete(judge, decision, query);
    return SLEY_OK;
}

sley_status sley_decide(const struct sley_judge *judge, struct sley_decision *decision,
                        const sley_query *query, const sley_choice *forced)
{
    *decision = (struct sley_decision){0};
    /* A rule was measured in one host, and its other members may not suit another algorithm. */
    if (query->hosts == 1 && !judge->tuning->forced.algorithm && !(forced && forced->algorithm))
        apply_profile(judge, decision, query);
    overlay(decision, &judge->tuning->forced, SLEY_BY_SETTING);
    if (forced)
        overlay(decision, forced, SLEY_BY_CALL);
    complete(judge, decision, query);
    if (!judge->tuner || forced)
        return SLEY_OK;
    struct sley_error callers = *sley_error_last();
    sley_status st = ask_tuner(judge, decision, query);
    if (st == SLEY_OK)
        sley_error_raise(&callers);
    return st;
}

/* From a query to a choice, through the model and all that may override it. */
#ifndef SLEY_COLLECTIVE_PLANNER_DECIDE_H
#define SLEY_COLLECTIVE_PLANNER_DECIDE_H

#include "collective/planner/model.h"

typedef sley_status sley_tuner_fn(sley_choice *choice, const sley_query *query);

struct sley_judge {
    struct sley_model model;
    const struct sley_tuning *tuning;
    void *library; /* of the plug-in; null if there is none */
    sley_tuner_fn *tuner;
};

/* Load the plug-in that `tuning` names. The caller fills in the model. */
sley_status sley_judge_open(struct sley_judge *judge, const struct sley_tuning *tuning);
void sley_judge_close(struct sley_judge *judge);

/* Who had the last word on the algorithm. */
enum sley_author {
    SLEY_BY_MODEL,
    SLEY_BY_PROFILE,
    SLEY_BY_SETTING,
    SLEY_BY_TUNER,
    SLEY_BY_CALL
};

struct sley_decision {
    sley_choice choice; /* complete */
    enum sley_author author;
    int64_t passed_over; /* an algorithm that was asked for and cannot serve, or 0 */
};

/* `forced` is the caller's own choice, or null. */
sley_status sley_decide(const struct sley_judge *judge, struct sley_decision *decision,
                        const sley_query *query, const sley_choice *forced);

bool sley_algorithm_serves(const struct sley_model *model, int64_t algorithm,
                           const sley_query *query);

/* Refuse a member that is out of range. */
sley_status sley_choice_check(const sley_choice *choice);

/* Copy to a caller's struct, which may be of an older or a newer size. */
sley_status sley_choice_write(sley_choice *callers, const sley_choice *choice);

/* Refuse a count, type or reduction that no allreduce could have. */
sley_status sley_query_check(const sley_query *query);

#endif

/* A tuner plug-in for the planner's test: it steers large calls, and misbehaves on two types. */
#include <sley/tuning.h>

sley_status sley_tuner_choose(sley_choice *choice, const sley_query *query)
{
    if (query->dtype == SLEY_U8)
        return sley_fail(SLEY_EUNSUPPORTED, "bytes are not welcome");
    if (query->dtype == SLEY_U16)
        choice->protocol = 99;
    if (query->count >= 1000)
        *choice = (sley_choice){.algorithm = SLEY_ALGORITHM_TREE, .chunk_bytes = 2048};
    return SLEY_OK;
}

/* CANN's elasticInfo table, as a description of experts. */
#ifndef SLEY_FUSED_MOE_ELASTIC_H
#define SLEY_FUSED_MOE_ELASTIC_H

#include <sley/moe.h>

/* If `desc` has a table that says the group has shrunk, check that `comm` is its survivors, and
 * take its counts into `desc`. */
sley_status sley_moe_apply_elastic_info(sley_moe_desc *desc, const sley_comm *comm);

#endif

/* Residual add and RMSNorm, for any operation whose result is rows. */
#ifndef SLEY_FUSED_EPILOGUE_H
#define SLEY_FUSED_EPILOGUE_H

#include "comm/team.h"

#include <sley/norm.h>

/* A checked sley_norm. It has its own copies of the views, so a queued run may keep it. */
struct sley_epilogue {
    sley_tensor residual_out, residual, weight; /* zeroed if not given */
    double epsilon;
    float weight_offset;
};

/* Check `norm`, of which null means the defaults, and the checked view `y` as its output. */
sley_status sley_epilogue_read(struct sley_epilogue *epilogue, const sley_comm *comm,
                               const sley_norm *norm, const sley_tensor *y);

/* Refuse a checked view, called `name`, that is not rows like y's. With `or_f32` its type may be
 * fp32 instead of y's. */
sley_status sley_epilogue_check_rows(const sley_tensor *view, const char *name,
                                     const sley_tensor *y, bool or_f32);

/* Refuse two checked views that overlap, unless they are the same and `may_be_same`. */
sley_status sley_epilogue_check_apart(const sley_tensor *a, const char *a_name,
                                      const sley_tensor *b, const char *b_name, bool may_be_same);

/* Finish row `row` of `y` and of the residual from `sum`: N dense elements of y's type, which may
 * be that row of y. The caller has set the default floating-point mode. */
void sley_epilogue_row(const struct sley_epilogue *epilogue, const struct sley_family *family,
                       const sley_tensor *y, int64_t row, const void *sum);

/* The same for the rows from `begin` to `end` of `sums`, which may be y, on the rank's `team` if
 * they are enough to share. It sets the mode itself. */
void sley_epilogue_rows(const struct sley_epilogue *epilogue, const sley_comm *comm,
                        struct sley_team *team, const sley_tensor *y, const sley_tensor *sums,
                        int64_t begin, int64_t end);

#endif

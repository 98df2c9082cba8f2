/* Asking the kernel whether the caller's memory can be touched, without touching it. */
#ifndef SLEY_BASE_ACCESS_H
#define SLEY_BASE_ACCESS_H

#include "base/tensor.h"

/* SLEY_EINVAL unless all of `span` can be read, and with `write` written. The message calls it
 * `name`. This brings in its pages, on Linux 5.14 and later. */
sley_status sley_access_check(struct sley_span span, bool write, const char *name);

/* Ask for the whole huge pages within `span` to be made so, now and at later faults. */
void sley_access_prefer_huge(struct sley_span span);

#endif

/* UCX takes liberties that a library may not: it installs signal handlers when it is loaded, and
 * prints on standard output. */
#ifndef SLEY_TRANSPORT_UCX_MANNERS_H
#define SLEY_TRANSPORT_UCX_MANNERS_H

#include <ucs/type/status.h>

/* Restore the program's signal handlers, and begin to listen to UCX's log. The handlers stay if the
 * program had loaded UCX itself, or if the user asked for them by UCX's variables. */
void sley_ucx_teach_manners(void);

/* Between these, what UCX logs on this thread is kept and not printed, unless UCX_LOG_LEVEL is set.
 * Other users of UCX in the process keep their messages. */
void sley_ucx_enter(void);
void sley_ucx_leave(void);

/* The first error that UCX has logged since this thread entered, or else the name of `status`. */
const char *sley_ucx_explain(ucs_status_t status);

#endif

/* The threads that compute for one rank. */
#ifndef SLEY_STREAM_TEAM_H
#define SLEY_STREAM_TEAM_H

#include "base/wait.h"

struct sley_team;

typedef void sley_team_fn(void *arg, int thread);

/* A team of `threads`, of which whoever calls sley_team_run() is the first. */
sley_status sley_team_create(struct sley_team **team, int threads, enum sley_patience patience);
void sley_team_destroy(struct sley_team *team);

/* Call `fn` once on every thread, and return when all have. One run at a time. */
void sley_team_run(struct sley_team *team, sley_team_fn *fn, void *arg);

#endif

/* Waiting for a peer to get somewhere, so that no test has to guess how long that takes. */
#ifndef TEST_PEERS_H
#define TEST_PEERS_H

#include "support/ranks.h"

/* Until `peer` has entered the collective that this rank will enter next. */
void await_entry(const sley_comm *comm, int peer);

/* Until this host's flight record of `peer` contains `text`, such as one of these. */
void await_record(const sley_comm *comm, int peer, const char *text);

#define WAITS_IN(activity) "\"in\":\"" activity "\""
#define IS_STOPPED "\"state\":\"stopped\""

/* The timeout for a collective that `victim` will not enter. One sound rank gets `short_us`, once
 * the others are in, and they get none: its failure reaches them. So a slow one is never blamed. */
int64_t timeout_without(const sley_comm *comm, int victim, int64_t short_us);

#endif

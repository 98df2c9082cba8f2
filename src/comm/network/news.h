/* How hosts keep each other's mirrors up to date, and notice each other's silence.
 *
 * A host's speaker is its lowest rank whose progress thread runs. Ten times a second it sends each
 * other host's speaker a heartbeat, with the records that have changed. So connections grow with
 * the hosts and not with the ranks, and a stopped rank is reported on by its neighbours. */
#ifndef SLEY_COMM_NETWORK_NEWS_H
#define SLEY_COMM_NETWORK_NEWS_H

#include "comm/notice.h"

/* How long a host may hold up another's error message, and a rank's leaving. */
#define SLEY_ANSWER_US 500000
#define SLEY_PARTING_US 2000000

sley_status sley_news_open(sley_comm *comm);

/* The progress thread calls this, under the node's lock. */
void sley_news_tick(sley_comm *comm);

sley_notice_fn sley_news_hear_beat;

/* The rest do nothing for a communicator within one host. */

/* Send every host this rank's record, and the failure if there is one, and wait until each has
 * answered with all its records. One that has already been silent for the timeout is not waited
 * for. */
void sley_news_exchange(sley_comm *comm, int64_t timeout_us);

/* Whether the host of a remote rank has been silent for as long as a rank's leaving may take. */
bool sley_news_is_stale(const sley_comm *comm, int rank);

/* Whether `rank` is of this host, and its progress thread has not run for a while. */
bool sley_news_is_asleep(const sley_comm *comm, int rank);

/* The time between heartbeats. */
int64_t sley_news_interval_ns(int hosts);

/* How much older than a local record a mirror may be. */
int64_t sley_news_lag_ns(const sley_comm *comm);

#endif

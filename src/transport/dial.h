/* Finding the root: calling all its addresses and ports at once, again and again, until one greets
 * as this job's. Nothing is sent before that, so a stranger on such a port learns nothing. */
#ifndef SLEY_TRANSPORT_DIAL_H
#define SLEY_TRANSPORT_DIAL_H

#include "transport/channel.h"
#include "transport/job.h"

/* The root's first frame. Its kind and layout never change. */
#define SLEY_FRAME_GREETING 1

struct sley_greeting {
    uint64_t job_name;
    uint32_t protocol;
    char version[28];
};

struct sley_greeting sley_greeting_of(const struct sley_job *job);

/* Zero but for the first two. */
struct sley_dialer {
    const struct sley_job *job;
    int watcher;

    struct sley_ip ips[SLEY_ROOT_IPS];
    int ip_count;
    const char *unresolved; /* why the name gave no address */
    int64_t next_ns, pause_ns;
    int64_t stranger_ns; /* since when another job has answered at the port that was given */
    struct sley_attempt {
        struct sley_channel channel;
        int64_t since_ns;
        int error;
        bool other_job;
    } attempts[SLEY_ROOT_IPS][SLEY_ROOT_PORTS];
};

/* Go on. Once the root has greeted, `*found` is open. Fails if the root is of another job or
 * version. */
sley_status sley_dial(struct sley_dialer *dialer, struct sley_channel *found);

/* Append what has been tried, and with what result. */
void sley_dial_describe(char *text, size_t size, const struct sley_dialer *dialer);

void sley_dial_stop(struct sley_dialer *dialer);

#endif

/* The steps by which a handle becomes a member, however the ranks find each other. */
#ifndef SLEY_COMM_ENROL_H
#define SLEY_COMM_ENROL_H

#include "comm/config.h"

/* Map the control block of the handle's segment. A handle with no segment founds one. */
sley_status sley_enrol_attach(sley_comm *comm, const struct sley_config *config);

/* Fill in the rank's record, and mark it present. A failure becomes the communicator's. */
sley_status sley_enrol_settle(sley_comm *comm, const struct sley_config *config);

/* Every rank calls this if they turn out to be on several hosts. Fails likewise. */
sley_status sley_enrol_connect(sley_comm *comm);

/* One rank of each host calls these, once all are present. */
void sley_enrol_agree(struct sley_control *control, const struct sley_config *config);
void sley_enrol_start(struct sley_control *control);

/* The host that the rank pretends to be on. */
sley_status sley_enrol_pretend_host(int *label, const struct sley_config *config, int rank);

/* SLEY_ETIMEDOUT, blaming `ranks` for start-up. `what` is what they did: "stalled". */
sley_status sley_enrol_fail_late(const sley_comm *comm, struct sley_rankset ranks,
                                 const char *what);

/* Every rank calls this, once it has started. */
void sley_enrol_finish(sley_comm *comm);

#endif

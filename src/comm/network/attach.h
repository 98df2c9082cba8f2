/* A rank's tie to the network transport. */
#ifndef SLEY_COMM_NETWORK_ATTACH_H
#define SLEY_COMM_NETWORK_ATTACH_H

#include "comm/comm.h"

/* Once the ranks are placed: open the transport, put the rank's address in its record, and mark it
 * connected. A failure becomes the communicator's. */
sley_status sley_network_attach(sley_comm *comm, struct sley_landing landing);

/* Before the rank leaves: see that what it has sent has landed. It does not wait for long. */
void sley_network_part(sley_comm *comm);

#endif

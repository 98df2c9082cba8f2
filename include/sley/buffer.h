/* Registering the caller's own buffers with a rank. Operations take any memory without it. */
#ifndef SLEY_BUFFER_H
#define SLEY_BUFFER_H

#include <sley/comm.h>

#define SLEY_MAX_REGISTRATIONS 65536 /* distinct ones, for each handle */

typedef enum sley_access {
    SLEY_ACCESS_READ_WRITE = 0,
    SLEY_ACCESS_READ = 1
} sley_access;

/* Pay now what the first operation on a buffer would pay: check that it allows `access`, and bring
 * in its pages, as huge pages where the system grants them. Its contents do not change. The
 * pointer check then passes any part of it with no system call, so it must stay mapped until it is
 * deregistered, or the handle destroyed.
 *
 * Peers take no part. Ranges may overlap or repeat; one that lies within a registered one is only
 * recorded. */
SLEY_API sley_status sley_comm_register(sley_comm *comm, const void *data, size_t bytes,
                                        sley_access access);

/* Undo one registration that had the same arguments. */
SLEY_API sley_status sley_comm_deregister(sley_comm *comm, const void *data, size_t bytes,
                                          sley_access access);

#endif

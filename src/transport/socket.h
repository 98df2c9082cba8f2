/* Start-up's sockets, which a forked child does not inherit. One that it kept would hold the
 * job's meeting place, and hide a rank's death, for as long as the child lived. */
#ifndef SLEY_TRANSPORT_SOCKET_H
#define SLEY_TRANSPORT_SOCKET_H

/* A new non-blocking socket, or the next connection to `listener`. -1 comes with errno. */
int sley_socket_open(int family, int type);
int sley_socket_accept(int listener);

void sley_socket_close(int fd);

#endif

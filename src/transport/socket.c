#include "transport/socket.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

struct open_socket {
    struct open_socket *next;
    int fd;
};

/* Held from before a socket exists until it is listed, so that no fork comes between. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct open_socket *sockets;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_at(struct open_socket **link)
{
    struct open_socket *entry = *link;
    *link = entry->next;
    close(entry->fd);
    free(entry);
}

static void in_child(void)
{
    while (sockets)
        close_at(&sockets);
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void close_in_forked_children(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

/* A connection to `listener`, or a new socket if that is negative. */
static int open_listed(int listener, int family, int type)
{
    struct open_socket *entry = malloc(sizeof *entry);
    if (!entry)
        return -1;
    pthread_mutex_lock(&lock);
    int fd = listener < 0 ? socket(family, type | FLAGS, 0) : accept4(listener, NULL, NULL, FLAGS);
    int error = errno;
    if (fd >= 0) {
        *entry = (struct open_socket){sockets, fd};
        sockets = entry;
    } else {
        free(entry);
    }
    pthread_mutex_unlock(&lock);
    errno = error;
    return fd;
}

int sley_socket_open(int family, int type)
{
    return open_listed(-1, family, type);
}

int sley_socket_accept(int listener)
{
    return open_listed(listener, 0, 0);
}

void sley_socket_close(int fd)
{
    pthread_mutex_lock(&lock);
    struct open_socket **link = &sockets;
    while ((*link)->fd != fd)
        link = &(*link)->next;
    close_at(link);
    pthread_mutex_unlock(&lock);
}

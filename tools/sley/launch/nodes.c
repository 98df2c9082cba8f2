#include "launch/nodes.h"

#include "cli.h"
#include "util.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define USUAL_STORE_PORT 29500

static void split_master(struct node *node)
{
    const char *host = node->master;
    const char *colon = strrchr(host, ':');
    size_t length = colon ? (size_t)(colon - host) : 0;
    if (length >= 2 && host[0] == '[' && colon[-1] == ']') {
        host++;
        length -= 2;
    } else if (strcspn(host, ":[]") < length) {
        length = 0;
    }
    if (length == 0 || length >= sizeof node->host)
        cli_misuse("--master takes HOST:PORT, or [ADDRESS]:PORT for IPv6, not \"%s\"",
                   node->master);
    snprintf(node->host, sizeof node->host, "%.*s", (int)length, host);
    long port = strtol(colon + 1, NULL, 10);
    if (colon[1 + strspn(colon + 1, "0123456789")] || port < 1 || port > UINT16_MAX)
        cli_misuse("the port of --master is a number from 1 to 65535, not \"%s\"", colon + 1);
    node->port = (int)port;
}

void node_check(struct node *node)
{
    if (node->count < 0 && (node->rank > 0 || node->master))
        cli_misuse("%s needs --nodes N", node->master ? "--master" : "--node-rank");
    if (node->count > 1 && (node->rank < 0 || !node->master))
        cli_misuse("--nodes %" PRId64 " needs %s", node->count,
                   node->master ? "--node-rank R" : "--master HOST:PORT, which names node 0");
    node->count = max64(node->count, 1);
    node->rank = max64(node->rank, 0);
    if (node->rank >= node->count)
        cli_misuse("--node-rank is %" PRId64 ", but the last node is %" PRId64, node->rank,
                   node->count - 1);
    if (node->master)
        split_master(node);
    else
        snprintf(node->host, sizeof node->host, "127.0.0.1");
}

static int free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return USUAL_STORE_PORT;
    bool found = bind(fd, (struct sockaddr *)&address, size) == 0 &&
                 getsockname(fd, (struct sockaddr *)&address, &size) == 0;
    close(fd);
    return found ? ntohs(address.sin_port) : USUAL_STORE_PORT;
}

/* The roster of a job with no other node. */
static sley_status propose(struct roster *roster, int ranks)
{
    unsigned long long random[2];
    if (getentropy(random, sizeof random) != 0)
        return sley_fail(SLEY_ESYSTEM, "cannot make a job id: %s", strerror(errno));
    *roster = (struct roster){.store_port = free_port(), .size = ranks};
    snprintf(roster->id, sizeof roster->id, "%016llx%016llx", random[0], random[1]);
    return SLEY_OK;
}

/* The launchers are the ranks of a communicator of their own. Their token has the user's
 * SLEY_JOB_ID, if any, but not the master's name, which nodes may spell differently. */
static sley_status compare_proposals(struct roster *all, const struct node *node)
{
    struct pool pool = {0};
    const char *secret = getenv("SLEY_JOB_ID");
    const char *const variables[][2] = {
        {"SLEY_JOB_ID", pool_printf(&pool, "launchers:%d:%s", node->port, secret ? secret : "")},
        {"SLEY_ROOT", node->master},
        {"SLEY_BIND", "off"},
        {"RANK", pool_printf(&pool, "%" PRId64, node->rank)},
        {"WORLD_SIZE", pool_printf(&pool, "%" PRId64, node->count)},
        {"LOCAL_WORLD_SIZE", "1"},
    };
    const sley_comm_options options = {.size = sizeof options, .threads = 1, .name = "launchers"};
    sley_comm *comm = NULL;
    sley_status st = set_variables(variables, COUNT(variables), true);
    if (st == SLEY_OK)
        st = sley_comm_init_env(&comm, &options);
    if (st == SLEY_OK)
        st = sley_allgather(comm, all, &all[node->rank], sizeof *all, SLEY_U8, NULL);
    sley_comm_destroy(comm);
    pool_release(&pool);
    return st;
}

struct meeting {
    sley_status status;
    char error[4096];
    struct roster proposals[SLEY_MAX_RANKS];
};

/* A child attends, so that the launcher keeps its environment and gains no threads. */
static sley_status attend(struct meeting *meeting, const struct node *node)
{
    meeting->status = SLEY_ESYSTEM;
    snprintf(meeting->error, sizeof meeting->error, "the process sent to meet them was killed");
    pid_t child = fork();
    if (child < 0)
        return sley_fail(SLEY_ESYSTEM, "cannot start a process: %s", strerror(errno));
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        meeting->status = compare_proposals(meeting->proposals, node);
        snprintf(meeting->error, sizeof meeting->error, "%s", sley_last_error());
        _exit(EXIT_SUCCESS);
    }
    waitpid(child, NULL, 0);
    if (meeting->status == SLEY_OK)
        return SLEY_OK;
    return sley_fail(meeting->status, "the nodes did not meet at %s (a rank here is a node): %s",
                     node->master, meeting->error);
}

static sley_status agree(struct roster *roster, const struct roster *proposals,
                         const struct node *node)
{
    *roster = proposals[0];
    for (int n = 1; n < node->count; n++) {
        if (n == node->rank)
            roster->first_rank = roster->size;
        roster->size += proposals[n].size;
    }
    if (roster->size > SLEY_MAX_RANKS)
        return sley_fail(SLEY_EINVAL, "the nodes have %d ranks in all, and the limit is %d",
                         roster->size, SLEY_MAX_RANKS);
    return SLEY_OK;
}

sley_status node_meet(struct roster *roster, const struct node *node, int ranks)
{
    if (node->count == 1)
        return propose(roster, ranks);
    struct pool pool = {0};
    struct meeting *meeting = pool_alloc_shared(&pool, 1, sizeof *meeting);
    sley_status st = meeting ? propose(&meeting->proposals[node->rank], ranks) : SLEY_ENOMEM;
    if (st == SLEY_OK)
        st = attend(meeting, node);
    if (st == SLEY_OK)
        st = agree(roster, meeting->proposals, node);
    pool_release(&pool);
    return st;
}

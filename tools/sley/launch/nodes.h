/* The launchers of a job that spans nodes, which meet once before they start their ranks. */
#ifndef SLEY_TOOL_LAUNCH_NODES_H
#define SLEY_TOOL_LAUNCH_NODES_H

#include <sley/sley.h>

struct node {
    int64_t count;      /* of nodes */
    int64_t rank;       /* of this one */
    const char *master; /* HOST:PORT of node 0, as given; null if there is none */
    char host[256];     /* without brackets */
    int port;
};

/* What all the launchers of a job agree on, and this one's place in it. */
struct roster {
    char id[40];    /* random */
    int store_port; /* free on node 0, for PyTorch's store */
    int size;
    int first_rank;
};

/* Check --nodes, --node-rank and --master, of which an absent one is negative or null, and complete
 * `node`. Exits after a mistake. */
void node_check(struct node *node);

/* Learn the roster of a job to which this node gives `ranks`. Waits for the other launchers for as
 * long as a rank would wait for its peers. */
sley_status node_meet(struct roster *roster, const struct node *node, int ranks);

#endif

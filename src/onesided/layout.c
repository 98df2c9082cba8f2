#include "onesided/layout.h"

#include "kernel/reduce.h"

static bool share_host(const struct sley_hosts *hosts, int first, int ranks)
{
    int last = first + ranks - 1;
    return hosts->host_of[first] == hosts->host_of[last] &&
           hosts->local_of[last] - hosts->local_of[first] == ranks - 1;
}

static void add_subtrees(struct sley_subtrees *subtrees, const struct sley_hosts *hosts, int first,
                         int ranks)
{
    if (!share_host(hosts, first, ranks)) {
        int left = sley_tree_split(ranks);
        add_subtrees(subtrees, hosts, first, left);
        add_subtrees(subtrees, hosts, first + left, ranks - left);
        return;
    }
    for (int rank = first; rank < first + ranks; rank++)
        subtrees->of[rank] = (uint16_t)subtrees->count;
    subtrees->first[++subtrees->count] = (uint16_t)(first + ranks);
}

void sley_subtrees_find(struct sley_subtrees *subtrees, const struct sley_hosts *hosts)
{
    subtrees->count = 0;
    subtrees->first[0] = 0;
    add_subtrees(subtrees, hosts, 0, hosts->start[hosts->count]);
}

int sley_agent_of(const struct sley_hosts *hosts, int rank, int host)
{
    int ranks = hosts->start[hosts->count];
    int place = hosts->start[hosts->host_of[rank]] + hosts->local_of[rank];
    if (hosts->host_of[rank] == host)
        return rank;
    int turn = (place - hosts->start[host + 1] + ranks) % ranks;
    return sley_host_rank(hosts, host, turn % sley_host_size(hosts, host));
}

int sley_client_count(const struct sley_hosts *hosts, int agent)
{
    int locals = sley_host_size(hosts, hosts->host_of[agent]);
    return (hosts->start[hosts->count] - hosts->local_of[agent] - 1) / locals;
}

int sley_client_of(const struct sley_hosts *hosts, int agent, int index)
{
    int host = hosts->host_of[agent];
    int turn = hosts->local_of[agent] + index * sley_host_size(hosts, host);
    return hosts->ranks[(hosts->start[host + 1] + turn) % hosts->start[hosts->count]];
}

/* A pairwise tree over ranks or hosts, cut off at leaves that may each hold several. */
struct tree {
    int size;
    const uint16_t *leaf_of;
    const uint16_t *leaders; /* of each leaf */
};

static void find_partners(struct sley_rung *rung, const struct tree *tree, int leaf)
{
    int bounds[] = {tree->leaf_of[rung->first], tree->leaf_of[rung->middle],
                    tree->leaf_of[rung->end - 1] + 1};
    const int *ours = &bounds[rung->right];
    const int *theirs = &bounds[!rung->right];
    int place = leaf - ours[0];
    /* Before each doubling, this many of our leaders have the other half's value. */
    int informed = theirs[1] - theirs[0];
    rung->swaps = place < informed;
    if (rung->swaps)
        rung->from = tree->leaders[theirs[0] + place];
    for (; informed <= place; informed *= 2)
        rung->from = tree->leaders[leaf - informed];
    for (; leaf + informed < ours[1]; informed *= 2)
        rung->heir[rung->heirs++] = tree->leaders[leaf + informed];
}

/* Add the rungs below and at `node`, for the leaf that holds `member`. */
static void climb_to(struct sley_ladder *ladder, const struct tree *tree, int member,
                     struct sley_rung node)
{
    if (tree->leaf_of[node.first] == tree->leaf_of[node.end - 1])
        return;
    node.middle = node.first + sley_tree_split(node.end - node.first);
    node.right = member >= node.middle;
    climb_to(ladder, tree, member,
             (struct sley_rung){.depth = node.depth + 1,
                                .first = node.right ? node.middle : node.first,
                                .end = node.right ? node.end : node.middle});
    find_partners(&node, tree, tree->leaf_of[member]);
    ladder->rungs[ladder->count++] = node;
}

static void build(struct sley_ladder *ladder, struct tree tree, int member)
{
    ladder->count = 0;
    climb_to(ladder, &tree, member, (struct sley_rung){.end = tree.size});
}

void sley_ladder_of_subtree(struct sley_ladder *ladder, const struct sley_subtrees *subtrees,
                            int subtree)
{
    build(ladder, (struct tree){subtrees->first[subtrees->count], subtrees->of, subtrees->first},
          subtrees->first[subtree]);
}

void sley_ladder_of_host(struct sley_ladder *ladder, const struct sley_hosts *hosts, int host)
{
    uint16_t numbers[SLEY_MAX_RANKS] = {0};
    uint16_t leaders[SLEY_MAX_RANKS] = {0};
    for (int h = 0; h < hosts->count; h++) {
        numbers[h] = (uint16_t)h;
        leaders[h] = (uint16_t)sley_host_rank(hosts, h, 0);
    }
    build(ladder, (struct tree){hosts->count, numbers, leaders}, host);
}

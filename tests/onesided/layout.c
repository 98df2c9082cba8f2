/* The arithmetic of who talks to whom, on every placement of a few ranks and on large random ones.
 */
#include "onesided/layout.h"

#include "support/ranks.h"
#include "support/values.h"

#include <string.h>

static bool in_one_host(const struct sley_hosts *hosts, int first, int end)
{
    for (int rank = first; rank < end; rank++) {
        if (hosts->host_of[rank] != hosts->host_of[first])
            return false;
    }
    return true;
}

/* A node of the tree is an aligned power of two, cut short by the last rank. */
static void check_subtrees(const struct sley_hosts *hosts, const struct sley_subtrees *subtrees,
                           int size)
{
    int rank = 0;
    for (int number = 0; rank < size; number++) {
        int end = rank + 1;
        for (int span = 2; rank % span == 0 && span <= SLEY_MAX_RANKS; span *= 2) {
            int wider = rank + span < size ? rank + span : size;
            end = in_one_host(hosts, rank, wider) ? wider : end;
        }
        CHECK(sley_subtree_at(subtrees, rank) == end - rank);
        for (int first = rank; rank < end; rank++) {
            CHECK(subtrees->of[rank] == number);
            CHECK(rank == first || sley_subtree_at(subtrees, rank) == 0);
        }
    }
    CHECK(subtrees->count == subtrees->of[size - 1] + 1);
}

static void check_agents(const struct sley_hosts *hosts, int size, int host)
{
    int locals = sley_host_size(hosts, host);
    bool served[SLEY_MAX_RANKS] = {0};
    for (int local = 0; local < locals; local++) {
        int agent = sley_host_rank(hosts, host, local);
        int clients = sley_client_count(hosts, agent);
        CHECK(sley_agent_of(hosts, agent, host) == agent);
        CHECK(clients == (size - locals) / locals || clients == (size - locals) / locals + 1);
        for (int i = 0; i < clients; i++) {
            int client = sley_client_of(hosts, agent, i);
            CHECK(!served[client] && sley_agent_of(hosts, client, host) == agent);
            served[client] = true;
        }
    }
    for (int rank = 0; rank < size; rank++)
        CHECK(served[rank] == (hosts->host_of[rank] != host));
}

/* A leader, as far as it has climbed. Time counts the messages that followed one another. */
struct climber {
    struct sley_ladder ladder;
    int next;       /* rung */
    int first, end; /* of what it has the value of */
    int time;
    bool gave;
    struct letter {
        bool here;
        int from, first, end, time;
    } inbox[SLEY_MAX_DEPTH];
};

static struct climber climbers[SLEY_MAX_RANKS];

static void post(int to, int depth, struct letter letter)
{
    CHECK(climbers[to].ladder.count > 0 && !climbers[to].inbox[depth].here);
    climbers[to].inbox[depth] = letter;
}

static bool step(int rank)
{
    struct climber *self = &climbers[rank];
    if (self->next == self->ladder.count)
        return false;
    const struct sley_rung *rung = &self->ladder.rungs[self->next];
    bool gives = !self->gave && rung->swaps;
    if (gives)
        post(rung->from, rung->depth,
             (struct letter){true, rank, self->first, self->end, self->time + 1});
    self->gave = true;
    struct letter got = self->inbox[rung->depth];
    if (!got.here)
        return gives;
    struct letter own = {.first = self->first, .end = self->end};
    struct letter left = rung->right ? got : own;
    struct letter right = rung->right ? own : got;
    int half = left.end - left.first;
    CHECK(got.from == rung->from && left.end == right.first);
    CHECK((half & (half - 1)) == 0 && left.first % (2 * half) == 0 &&
          right.end - right.first <= half);
    CHECK(rung->first == left.first && rung->middle == left.end && rung->end == right.end);
    self->time = self->time > got.time ? self->time : got.time;
    for (int i = 0; i < rung->heirs; i++)
        post(rung->heir[i], rung->depth,
             (struct letter){true, rank, got.first, got.end, self->time + 1});
    self->first = left.first;
    self->end = right.end;
    self->next++;
    self->gave = false;
    return true;
}

/* Every leader reaches the root, with no letter left over. Returns the longest chain. */
static int climb(int size, int members)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < size; rank++)
            moved = step(rank) || moved;
    }
    int longest = 0;
    for (int rank = 0; rank < size; rank++) {
        const struct climber *self = &climbers[rank];
        int letters = 0;
        for (int depth = 0; depth < SLEY_MAX_DEPTH; depth++)
            letters += self->inbox[depth].here;
        CHECK(self->next == self->ladder.count && letters == self->next);
        CHECK(self->next == 0 || (self->first == 0 && self->end == members));
        longest = self->time > longest ? self->time : longest;
    }
    return longest;
}

static void check_ladders(const struct sley_hosts *hosts, const struct sley_subtrees *subtrees,
                          int size)
{
    memset(climbers, 0, size * sizeof *climbers);
    for (int i = 0; i < subtrees->count; i++) {
        struct climber *leader = &climbers[subtrees->first[i]];
        sley_ladder_of_subtree(&leader->ladder, subtrees, i);
        leader->first = subtrees->first[i];
        leader->end = subtrees->first[i + 1];
    }
    CHECK(climb(size, size) <= 3 * sley_tree_depth(size));

    memset(climbers, 0, size * sizeof *climbers);
    for (int host = 0; host < hosts->count; host++) {
        struct climber *leader = &climbers[sley_host_rank(hosts, host, 0)];
        sley_ladder_of_host(&leader->ladder, hosts, host);
        leader->first = host;
        leader->end = host + 1;
    }
    int depth = sley_tree_depth(hosts->count);
    CHECK(climb(size, hosts->count) <= (hosts->count == 1 << depth ? depth : 2 * depth));
}

static void check_placement(const uint16_t *labels, int size)
{
    struct sley_hosts hosts;
    struct sley_subtrees subtrees;
    sley_hosts_init(&hosts, labels, size);
    sley_subtrees_find(&subtrees, &hosts);
    check_subtrees(&hosts, &subtrees, size);
    for (int host = 0; host < hosts.count; host++)
        check_agents(&hosts, size, host);
    check_ladders(&hosts, &subtrees, size);
}

static int check_extensions(uint16_t *labels, int placed, int hosts)
{
    int count = 1;
    check_placement(labels, placed);
    for (int host = 0; placed < 9 && host <= hosts; host++) {
        labels[placed] = (uint16_t)host;
        count += check_extensions(labels, placed + 1, hosts + (host == hosts));
    }
    return count;
}

static void every_placement_of_up_to_nine_ranks(void **state)
{
    (void)state;
    uint16_t labels[9] = {0};
    /* The Bell numbers. */
    assert_int_equal(check_extensions(labels, 1, 1),
                     1 + 2 + 5 + 15 + 52 + 203 + 877 + 4140 + 21147);
}

static void large_placements_in_runs_of_random_length(void **state)
{
    (void)state;
    uint64_t random = 6;
    for (int trial = 0; trial < 40; trial++) {
        int size = trial < 4 ? SLEY_MAX_RANKS - trial / 2
                             : (int)random_between(&random, 10, SLEY_MAX_RANKS);
        int longest = trial < 4 ? 1 + 7 * (trial % 2) : 1 << random_between(&random, 0, 8);
        int hosts = trial % 3 == 2 ? (int)random_between(&random, 2, 20) : SLEY_MAX_RANKS;
        uint16_t labels[SLEY_MAX_RANKS];
        for (int rank = 0, host = 0, left = 0; rank < size; rank++, left--) {
            if (left == 0) {
                left = trial < 4 ? longest : (int)random_between(&random, 1, longest);
                host++;
            }
            labels[rank] = (uint16_t)(host % hosts);
        }
        check_placement(labels, size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_placement_of_up_to_nine_ranks),
        cmocka_unit_test(large_placements_in_runs_of_random_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

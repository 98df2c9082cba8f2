/* The agreement's own functions under seeded schedules, with more hosts, ballots and rounds than
 * its Spin model can take. */
#include "comm/recovery/agreement.h"
#include "support/ranks.h"
#include "support/values.h"

#include <string.h>

#define MAX_HOSTS 6
#define MAX_RANKS 12
#define STEPS 400
#define WIRE 16 /* copies under way */

struct world {
    uint64_t random;
    struct sley_hosts hosts;
    struct sley_ledger ledgers[MAX_HOSTS];
    struct sley_ledger wire[WIRE];
    struct sley_ledger history[STEPS + 2]; /* the first ledger to reach each round */
    uint64_t rounds;
    struct sley_ledger job; /* the first to close */
};

static int pick(struct world *world, int count)
{
    return (int)random_between(&world->random, 0, count - 1);
}

static bool same_members(const struct sley_ledger *a, const struct sley_ledger *b)
{
    return memcmp(&a->members, &b->members, sizeof a->members) == 0;
}

static void check_ledger(struct world *world, const struct sley_ledger *ledger)
{
    if (ledger->round > world->rounds)
        world->history[world->rounds = ledger->round] = *ledger;
    assert_true(same_members(ledger, &world->history[ledger->round]));
    if (ledger->closure != SLEY_LEDGER_OPEN && world->job.closure == SLEY_LEDGER_OPEN)
        world->job = *ledger;
    if (world->job.closure != SLEY_LEDGER_OPEN)
        assert_int_equal(world->job.round, world->rounds);
    if (ledger->closure != SLEY_LEDGER_OPEN)
        assert_int_equal(ledger->round, world->job.round);
}

/* Now and then the empty set, which says that the successor stands. */
static struct sley_rankset any_wish(struct world *world, const struct sley_ledger *ledger)
{
    struct sley_rankset wish = {0};
    bool stands = pick(world, 8) == 0;
    for (int r = 0; !stands && (r = sley_rankset_next(&ledger->members, r)) >= 0; r++) {
        if (pick(world, 6) != 0)
            sley_rankset_add(&wish, r);
    }
    return wish;
}

static void take_any_step(struct world *world)
{
    struct sley_site site = {&world->hosts, pick(world, world->hosts.count)};
    struct sley_ledger *ledger = &world->ledgers[site.host];
    int step = pick(world, 16);
    if (step == 0 && ledger->closure == SLEY_LEDGER_OPEN) {
        sley_ledger_outbid(ledger, site);
    } else if (step < 4) {
        struct sley_rankset wish = any_wish(world, ledger);
        sley_ledger_propose(ledger, &wish, site);
    } else if (step < 8) {
        world->wire[pick(world, WIRE)] = *ledger;
    } else if (step < 12) {
        sley_ledger_merge(ledger, &world->wire[pick(world, WIRE)], site);
    } else {
        sley_ledger_merge(ledger, &world->ledgers[pick(world, world->hosts.count)], site);
    }
    check_ledger(world, ledger);
}

static void exchange_with_all(struct world *world, struct sley_site leader)
{
    for (int host = 0; host < world->hosts.count; host++) {
        sley_ledger_merge(&world->ledgers[host], &world->ledgers[leader.host],
                          (struct sley_site){&world->hosts, host});
        sley_ledger_merge(&world->ledgers[leader.host], &world->ledgers[host], leader);
        check_ledger(world, &world->ledgers[host]);
    }
}

/* Once the network works and one host leads, it takes at most two ballots: the first may have to
 * carry an older proposal. */
static void check_that_it_ends(struct world *world)
{
    struct sley_site leader = {&world->hosts, pick(world, world->hosts.count)};
    struct sley_ledger *ledger = &world->ledgers[leader.host];
    exchange_with_all(world, leader);
    for (int ballots = 0; ledger->closure == SLEY_LEDGER_OPEN; ballots++) {
        assert_true(ballots < 2);
        sley_ledger_outbid(ledger, leader);
        exchange_with_all(world, leader);
        sley_ledger_propose(ledger, &(struct sley_rankset){0}, leader);
        check_ledger(world, ledger);
        exchange_with_all(world, leader);
    }
}

static void any_schedule_gives_one_job(void **state)
{
    (void)state;
    static struct world world;
    uint64_t rounds = 0;
    for (uint64_t seed = 1; seed <= 2000; seed++) {
        world = (struct world){.random = seed};
        uint16_t labels[MAX_RANKS];
        int size = 1 + pick(&world, MAX_RANKS);
        int hosts = 1 + pick(&world, MAX_HOSTS);
        for (int r = 0; r < size; r++)
            labels[r] = (uint16_t)pick(&world, hosts);
        sley_hosts_init(&world.hosts, labels, size);
        sley_ledger_init(&world.history[0], size);
        for (int i = 0; i < WIRE; i++)
            world.wire[i] = world.ledgers[i % MAX_HOSTS] = world.history[0];
        for (int i = 0; i < STEPS; i++)
            take_any_step(&world);
        check_that_it_ends(&world);
        rounds += world.rounds;
    }
    assert_true(rounds > 2000);
}

static void any_two_majorities_meet(void **state)
{
    (void)state;
    for (uint64_t members = 1; members < 256; members++) {
        for (uint64_t side = members; side != 0; side = (side - 1) & members) {
            struct sley_rankset all = {{0, members}};
            assert_int_not_equal(
                sley_is_majority(&(struct sley_rankset){{0, side}}, &all),
                sley_is_majority(&(struct sley_rankset){{0, members & ~side}}, &all));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_schedule_gives_one_job),
        cmocka_unit_test(any_two_majorities_meet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

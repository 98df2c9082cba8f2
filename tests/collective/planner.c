/* The planner: agreement between ranks, settings, profiles and the plug-in. Settings are read once,
 * so whatever needs them runs in a forked process, and this one never reads them. */
#include "support/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RANKS 3
#define MOST_COUNT 300000

static char folder[] = "/tmp/sley-planner-XXXXXX";
static char path[64];

static void write_bytes(const char *bytes, size_t length)
{
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

/* "@" stands for this machine. */
static void write_profile(const char *text)
{
    char whole[8192];
    const char *at = strchr(text, '@');
    if (at)
        snprintf(whole, sizeof whole, "%.*s%s%s", (int)(at - text), text, sley_profile_machine(),
                 at + 1);
    write_bytes(at ? whole : text, strlen(at ? whole : text));
}

static sley_choice choice_for(sley_comm *comm, size_t count)
{
    sley_choice choice = {.size = sizeof choice};
    CHECK_OK(sley_comm_get_choice(comm, &choice, count, SLEY_I32, SLEY_SUM));
    return choice;
}

static void sum_and_check(sley_comm *comm, size_t count)
{
    static int32_t data[MOST_COUNT];
    for (size_t i = 0; i < count; i++)
        data[i] = (int32_t)i + sley_comm_rank(comm);
    CHECK_OK(sley_allreduce(comm, data, data, count, SLEY_I32, SLEY_SUM, NULL));
    for (size_t i = 0; i < count; i++)
        CHECK(data[i] == RANKS * (int32_t)i + RANKS * (RANKS - 1) / 2);
}

struct job {
    const char *settings[RANKS][4]; /* each rank's, as NAME=VALUE */
    rank_fn *body;                  /* null if start-up must fail, with `complaint` */
    const char *complaint;
    sley_unique_id id;
};

static void be_rank(int rank, void *arg)
{
    const struct job *job = arg;
    for (const char *const *setting = job->settings[rank]; *setting; setting++)
        CHECK(putenv((char *)*setting) == 0);
    sley_comm *comm = NULL;
    sley_comm_options options = {.size = sizeof options, .timeout_us = 60000000, .threads = 1};
    sley_status st = sley_comm_init(&comm, &job->id, rank, RANKS, &options);
    if (job->body) {
        CHECK_OK(st);
        job->body(comm, NULL);
    } else {
        CHECK(st == SLEY_EINVAL && error_has(job->complaint));
    }
    sley_comm_destroy(comm);
}

static void run_job(struct job job)
{
    assert_int_equal(sley_unique_id_create(&job.id), SLEY_OK);
    fork_ranks(RANKS, be_rank, &job);
}

static const char *profile_setting(void)
{
    static char setting[96];
    snprintf(setting, sizeof setting, "SLEY_PROFILE=%s", path);
    return setting;
}

static void expect_the_tree(sley_comm *comm, void *arg)
{
    (void)arg;
    for (size_t count = 100; count <= MOST_COUNT; count *= 7) {
        sley_choice choice = choice_for(comm, count);
        CHECK(choice.algorithm == SLEY_ALGORITHM_TREE && choice.chunk_bytes == 8192);
        CHECK(choice.protocol == SLEY_PROTOCOL_STREAMING);
        sum_and_check(comm, count);
    }
}

static void all_ranks_follow_the_settings_of_rank_0(void **state)
{
    (void)state;
    run_job((struct job){{{"SLEY_ALLREDUCE=tree", "SLEY_ALLREDUCE_CHUNK_BYTES=8192",
                           "SLEY_ALLREDUCE_PROTOCOL=streaming"},
                          {"SLEY_ALLREDUCE=ring", "SLEY_PROFILE=/nowhere", "SLEY_TUNER=/nowhere"},
                          {"SLEY_DETERMINISTIC=off", "SLEY_ALLREDUCE_CHUNK_BYTES=64"}},
                         .body = expect_the_tree});
}

static void compare_choices(sley_comm *comm, void *arg)
{
    (void)arg;
    for (size_t count = 1; count < (size_t)1 << 40; count *= 3) {
        sley_choice own = choice_for(comm, count);
        sley_choice most;
        CHECK_OK(sley_allreduce(comm, &most, &own, sizeof own / 8, SLEY_I64, SLEY_MAX, NULL));
        CHECK(memcmp(&own, &most, sizeof own) == 0);
        CHECK(own.algorithm != SLEY_ALGORITHM_RING && own.algorithm != SLEY_ALGORITHM_ATOMIC_ADD);
    }
}

static void ranks_that_see_different_machines_choose_alike(void **state)
{
    (void)state;
    run_job((struct job){{{"HWLOC_SYNTHETIC=pack:2 l3:1(size=1MB) l2:2(size=128KB) pu:1"},
                          {"HWLOC_SYNTHETIC=pack:1 l3:1(size=256MB) l2:8(size=2MB) pu:2"}},
                         .body = compare_choices});
}

static void force_differently(sley_comm *comm, void *arg)
{
    (void)arg;
    sley_choice choice = {.size = sizeof choice, .algorithm = 77};
    CHECK_FAILS(sley_comm_force(comm, &choice), SLEY_EINVAL, "algorithm is 77");
    choice.algorithm = SLEY_ALGORITHM_RING;
    CHECK_OK(sley_comm_force(comm, &choice));
    CHECK(choice_for(comm, 1000).algorithm == SLEY_ALGORITHM_RING);
    if (sley_comm_rank(comm) == 1)
        CHECK_OK(sley_comm_force(comm, NULL));
    int32_t data[1000] = {0};
    CHECK_FAILS(sley_allreduce(comm, data, data, 1000, SLEY_I32, SLEY_SUM, NULL), SLEY_EMISMATCH,
                "by ring");
    CHECK(error_has("by one-shot"));
}

static void ranks_that_force_different_choices_are_told(void **state)
{
    (void)state;
    run_job((struct job){{{"SLEY_ALLREDUCE=one-shot"}}, .body = force_differently});
}

static void expect_the_plug_in(sley_comm *comm, void *arg)
{
    (void)arg;
    CHECK(choice_for(comm, 999).algorithm == SLEY_ALGORITHM_RING);
    CHECK(choice_for(comm, 1000).algorithm == SLEY_ALGORITHM_TREE);
    CHECK(choice_for(comm, 1000).chunk_bytes == 2048);
    uint16_t data = 0;
    CHECK_FAILS(sley_allreduce(comm, &data, &data, 1, SLEY_U8, SLEY_SUM, NULL), SLEY_EUNSUPPORTED,
                "bytes are not welcome");
    CHECK_FAILS(sley_allreduce(comm, &data, &data, 1, SLEY_U16, SLEY_SUM, NULL), SLEY_EINVAL,
                "protocol is 99");
    sum_and_check(comm, 5000);
    sley_choice choice = {.size = sizeof choice, .algorithm = SLEY_ALGORITHM_ONE_SHOT};
    CHECK_OK(sley_comm_force(comm, &choice));
    CHECK(choice_for(comm, 1000).algorithm == SLEY_ALGORITHM_ONE_SHOT);
}

static void expect_no_plug_in(sley_comm *comm, void *arg)
{
    (void)arg;
    CHECK_FAILS(sley_allreduce(comm, NULL, NULL, 0, SLEY_I32, SLEY_SUM, NULL), SLEY_EINVAL,
                "does not define sley_tuner_choose");
}

static void a_plug_in_overrides_the_settings(void **state)
{
    (void)state;
    run_job(
        (struct job){{{"SLEY_TUNER=" TUNER, "SLEY_ALLREDUCE=ring"}}, .body = expect_the_plug_in});
    run_job((struct job){{{"SLEY_TUNER=libm.so.6"}}, .body = expect_no_plug_in});
    run_job((struct job){{{"SLEY_TUNER=/nowhere/tuner.so"}}, .complaint = "/nowhere/tuner.so"});
}

static void expect_the_rules(sley_comm *comm, void *arg)
{
    bool deterministic = !arg;
    CHECK(choice_for(comm, 250).algorithm == SLEY_ALGORITHM_TREE);
    CHECK(choice_for(comm, 251).algorithm == SLEY_ALGORITHM_TWO_SHOT_GET);
    CHECK(choice_for(comm, 251).chunk_bytes == 512);
    CHECK((choice_for(comm, 2000).algorithm != SLEY_ALGORITHM_RING) == deterministic);
    for (size_t count = 250; count <= 4000; count *= 2)
        sum_and_check(comm, count);
}

static void expect_the_ring_too(sley_comm *comm, void *arg)
{
    (void)arg;
    expect_the_rules(comm, comm);
}

static void a_profile_steers_the_planner(void **state)
{
    (void)state;
    static const struct {
        int ranks, threads, bytes;
        const char *algorithm;
    } rules[] = {{RANKS + 1, 1, 9000, "one-shot"},
                 {RANKS, 2, 9000, "one-shot"},
                 {RANKS, 1, 1000, "tree"},
                 {RANKS, 1, 4000, "two-shot-get"},
                 {RANKS, 1, 9000, "ring"}};
    char text[2048];
    int used = sprintf(text, "\xef\xbb\xbf# by hand\r\nsley-profile 1\r\n\r\n machine\t@ \r\n");
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        used += sprintf(text + used,
                        "allreduce  ranks=%d threads=%d cpus=%d bytes=%d algorithm=%s "
                        "protocol=auto chunk=512 channels=0\r\n",
                        rules[i].ranks, rules[i].threads, sley_usable_cpus(), rules[i].bytes,
                        rules[i].algorithm);
    sprintf(text + used, "end");
    write_profile(text);
    run_job((struct job){{{profile_setting()}}, .body = expect_the_rules});
    run_job(
        (struct job){{{profile_setting(), "SLEY_DETERMINISTIC=off"}}, .body = expect_the_ring_too});
}

#define HEAD "sley-profile 1\nmachine @\n"
#define RULE "allreduce ranks=2 threads=1 cpus=2 "
#define WAY " algorithm=tree protocol=auto chunk=0 channels=0\n"

static void a_bad_profile_is_refused_with_its_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"{\"version\": 1}\n", "line 1: a profile begins with"},
        {"sley-profile 2\nanything\n", "format 2, from a newer Sley"},
        {"sley-profile 1\nmachine a PDP-11\nend\n", "another machine, \"a PDP-11\""},
        {"sley-profile 1\nend\n", "line 2: expected \"machine\""},
        {HEAD "latency-ns 8", "cut short"},
        {HEAD "latency-ns 1,5\nend\n", "line 3: latency-ns is \"1,5\""},
        {HEAD "latency-ns 0\nend\n", "not a whole number from 1"},
        {HEAD "latency-ns 1 500\nend\n", "\"500\" is left over"},
        {HEAD "switch-ns 5\nswitch-ns 5\nend\n", "line 4: switch-ns is given twice"},
        {HEAD "speed 11\nend\n", "\"speed\" is not an entry"},
        {HEAD RULE "\nend\n", "expected bytes="},
        {HEAD RULE "bytes=9 algorithm=magic\nend\n", "no algorithm called \"magic\""},
        {HEAD RULE "bytes=9" WAY RULE "bytes=9" WAY "end\n", "line 4: bytes must be more"},
        {HEAD "end\nend\n", "more after \"end\""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_profile(cases[i][0]);
        CHECK_FAILS(sley_profile_check(path), SLEY_EINVAL, cases[i][1]);
        CHECK(error_has(path));
    }
    run_job((struct job){{{profile_setting()}}, .complaint = "more after \"end\""});

    char text[4096];
    int used = sprintf(text, HEAD);
    for (int bytes = 1; bytes <= 33; bytes++)
        used += sprintf(text + used, RULE "bytes=%d" WAY, bytes);
    write_profile(text);
    CHECK_FAILS(sley_profile_check(path), SLEY_EINVAL, "more than 32 rules");
    write_bytes("\xff\xfes\0l\0", 6);
    CHECK_FAILS(sley_profile_check(path), SLEY_EINVAL, "not UTF-8");
    CHECK(truncate(path, 1 << 21) == 0);
    CHECK_FAILS(sley_profile_check(path), SLEY_EINVAL, "longer than the limit");
    CHECK(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    CHECK_FAILS(sley_profile_check(path), SLEY_EINVAL, "not a regular file");
    CHECK(unlink(path) == 0);
    CHECK_FAILS(sley_profile_check(path), SLEY_EINVAL, "No such file");
}

static sley_choice explained(char *text, size_t capacity, int ranks, int threads, int64_t count)
{
    sley_choice choice = {.size = sizeof choice};
    CHECK_OK(sley_planner_explain(
        &choice, text, capacity,
        &(sley_query){sizeof(sley_query), ranks, threads, count, SLEY_F32, 0, 0}));
    return choice;
}

static void explain_sizes(int rank, void *arg)
{
    (void)rank;
    (void)arg;
    setenv("HWLOC_SYNTHETIC", "pack:1 l3:1(size=32MiB) l2:1024(size=512KiB) pu:1", true);
    char text[4096];
    CHECK(explained(NULL, 0, 2, 1, 2).algorithm == SLEY_ALGORITHM_FLAG_IN_LINE);
    CHECK(explained(NULL, 0, 2, 1, 64).algorithm == SLEY_ALGORITHM_ONE_SHOT);
    CHECK(explained(NULL, 0, 2, 1, 1 << 18).protocol == SLEY_PROTOCOL_CACHED);
    sley_choice large = explained(text, sizeof text, 2, 1, 1 << 24);
    CHECK(large.protocol == SLEY_PROTOCOL_STREAMING && large.windows == SLEY_WINDOWS_DIRECT);
    CHECK(strstr(text, "Choice: two-shot-put, streaming") && strstr(text, "32768 KiB shared"));
    explained(text, 10, 2, 1, 1);
    CHECK(strlen(text) == 9);
    CHECK_FAILS(sley_planner_explain(&large, NULL, 0, &(sley_query){.size = sizeof(sley_query)}),
                SLEY_EINVAL, "ranks is 0");
}

static void the_model_follows_size_and_caches(void **state)
{
    (void)state;
    fork_ranks(1, explain_sizes, NULL);
}

static int64_t algorithm_on_hosts(int64_t hosts, int64_t ranks, int64_t count)
{
    sley_choice choice = {.size = sizeof choice};
    sley_query query = {
        .size = sizeof query, .ranks = ranks, .count = count, .dtype = SLEY_BF16, .hosts = hosts};
    return sley_planner_explain(&choice, NULL, 0, &query) == SLEY_OK ? choice.algorithm : -1;
}

static void explain_hosts(int rank, void *arg)
{
    (void)rank;
    (void)arg;
    for (int hosts = 8; hosts <= 1024; hosts *= 2) {
        CHECK(algorithm_on_hosts(hosts, 1024, 0) == SLEY_ALGORITHM_HOST_DOUBLING);
        CHECK(algorithm_on_hosts(hosts, 1024, 100) == SLEY_ALGORITHM_HOST_DOUBLING);
        CHECK(algorithm_on_hosts(hosts, 1024, 1 << 26) == SLEY_ALGORITHM_HOST_TWO_SHOT);
    }
    CHECK(algorithm_on_hosts(5, 4, 1) == -1 && error_has("hosts is 5"));
}

static void the_model_follows_hosts(void **state)
{
    (void)state;
    fork_ranks(1, explain_hosts, NULL);
}

int main(void)
{
    CHECK(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/profile", folder);
    setenv("SLEY_PROFILE", "off", true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_ranks_follow_the_settings_of_rank_0),
        cmocka_unit_test(ranks_that_see_different_machines_choose_alike),
        cmocka_unit_test(ranks_that_force_different_choices_are_told),
        cmocka_unit_test(a_plug_in_overrides_the_settings),
        cmocka_unit_test(a_profile_steers_the_planner),
        cmocka_unit_test(a_bad_profile_is_refused_with_its_line),
        cmocka_unit_test(the_model_follows_size_and_caches),
        cmocka_unit_test(the_model_follows_hosts),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    rmdir(folder);
    return failures;
}

/* Quotas, default threads and binding. */
#include "comm/common.h"

#include "base/cpus.h"
#include "comm/control.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void write_file(const char *root, const char *name, const char *text)
{
    char path[512];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)file;
    (void)kind;
    (void)walk;
    return remove(path);
}

static void quotas_are_read_from_either_kind_of_cgroup(void **state)
{
    (void)state;
#define GROUP "sys/fs/cgroup/"
    static const struct {
        int32_t quota;
        const char *groups;
        const char *files[2][2];
    } cases[] = {
        {INT32_MAX, "", {{NULL}}},
        {INT32_MAX, "0::/\n", {{GROUP "cpu.max", "max 100000\n"}}},
        {INT32_MAX, "nonsense\n0::/\n", {{GROUP "cpu.max", "100000 0\n"}}},
        {2, "0::/a\n", {{GROUP "a/cpu.max", "150000 100000\n"}}},
        {1, "0::/a\n", {{GROUP "a/cpu.max", "1000 100000\n"}}},
        {3,
         "0::/a/b\n",
         {{GROUP "a/cpu.max", "300000 100000"}, {GROUP "a/b/cpu.max", "8000 1000"}}},
        {4, "0::/path/on/the/host\n", {{GROUP "cpu.max", "400000 100000\n"}}},
        {2,
         "5:cpuset:/x\n4:cpu,cpuacct:/a\n",
         {{GROUP "cpu/a/cpu.cfs_quota_us", "100000\n"},
          {GROUP "cpu/a/cpu.cfs_period_us", "50000\n"}}},
        {INT32_MAX,
         "4:cpu:/\n",
         {{GROUP "cpu/cpu.cfs_quota_us", "-1\n"}, {GROUP "cpu/cpu.cfs_period_us", "100000\n"}}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char root[] = "cgroups-XXXXXX";
        assert_non_null(mkdtemp(root));
        write_file(root, "proc/self/cgroup", cases[i].groups);
        for (int f = 0; f < 2 && cases[i].files[f][0]; f++)
            write_file(root, cases[i].files[f][0], cases[i].files[f][1]);
        int32_t quota = sley_cpu_quota(root);
        nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        assert_int_equal(quota, cases[i].quota);
    }
}

static void default_threads_fit_the_masks_and_the_quota(void **state)
{
    (void)state;
    static const struct {
        uint32_t masks[3];
        int32_t quota;
        int32_t threads[3];
        bool crowded;
    } cases[] = {
        {{0xfff, 0xfff, 0xfff}, INT32_MAX, {4, 4, 4}, false},
        {{0xff, 0xff, 0xff}, INT32_MAX, {2, 2, 2}, false},
        {{0x1, 0xe, 0xf0}, INT32_MAX, {1, 3, 4}, false},
        {{0xfff, 0xfff, 0xfff}, 7, {2, 2, 2}, false},
        {{0xfff, 0xfff, 0xfff}, 2, {1, 1, 1}, true},
        {{0x3, 0x3, 0x3}, INT32_MAX, {1, 1, 1}, true},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct sley_control *control = shared_zeroes(sley_control_bytes(3));
        control->size = 3;
        for (int r = 0; r < 3; r++) {
            control->members[r].cpus.quota = cases[i].quota;
            for (int cpu = 0; cpu < 32; cpu++) {
                if (cases[i].masks[r] >> cpu & 1)
                    CPU_SET(cpu, &control->members[r].cpus.mask);
            }
        }
        sley_control_share_cpus(control);
        for (int r = 0; r < 3; r++)
            assert_int_equal(control->members[r].threads, cases[i].threads[r]);
        assert_int_equal(control->crowded, cases[i].crowded);
    }
}

static cpu_set_t own_mask(void)
{
    cpu_set_t mask;
    CHECK(sched_getaffinity(0, sizeof mask, &mask) == 0);
    return mask;
}

enum binding {
    NOT_ASKED,
    BY_OPTION,
    THROUGH_A_CHILD,
    ALREADY_BOUND
};

static void bind_two_ranks(int rank, void *arg)
{
    struct scene *scene = arg;
    if (scene->variant == ALREADY_BOUND)
        CHECK_OK(sley_bind(1 - rank, 2));
    cpu_set_t before = own_mask();
    bool by_option = scene->variant == BY_OPTION || scene->variant == ALREADY_BOUND;
    sley_comm *comm = NULL;
    sley_comm *alone = NULL;
    CHECK_OK(sley_comm_init(&comm, scene->ids, rank, 2, OPTIONS(.bind = by_option ? SLEY_ON : 0)));
    CHECK_OK(sley_comm_split(&alone, comm, rank, 0, NULL));
    if (scene->variant == THROUGH_A_CHILD)
        CHECK_OK(sley_comm_bind(alone));

    cpu_set_t after = own_mask();
    if (scene->variant == NOT_ASKED || scene->variant == ALREADY_BOUND) {
        CHECK(CPU_EQUAL(&before, &after));
        return;
    }
    int32_t users[CPU_SETSIZE];
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        users[cpu] = CPU_ISSET(cpu, &after) != 0;
    CHECK_OK(sley_allreduce(comm, users, users, CPU_SETSIZE, SLEY_I32, SLEY_SUM, NULL));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        CHECK(users[cpu] == (CPU_ISSET(cpu, &before) != 0));
}

static void ranks_divide_their_mask_only_when_asked(void **state)
{
    (void)state;
    cpu_set_t mask = own_mask();
    if (CPU_COUNT(&mask) < 2)
        skip();
    for (int binding = NOT_ASKED; binding <= ALREADY_BOUND; binding++)
        play(2, bind_two_ranks, binding);
}

static void too_few_cpus_are_shared_by_all(void **state)
{
    (void)state;
    cpu_set_t mask = own_mask();
    int cpus[CPU_SETSIZE];
    int count = 0;
    CHECK_OK(sley_cpu_share(cpus, CPU_SETSIZE, &count, 1, CPU_COUNT(&mask) + 1));
    assert_int_equal(count, CPU_COUNT(&mask));
    for (int i = 0; i < count; i++)
        assert_true(CPU_ISSET(cpus[i], &mask));
    CHECK_FAILS(sley_bind(2, 2), SLEY_EINVAL, "no rank 2 of 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quotas_are_read_from_either_kind_of_cgroup),
        cmocka_unit_test(default_threads_fit_the_masks_and_the_quota),
        cmocka_unit_test(ranks_divide_their_mask_only_when_asked),
        cmocka_unit_test(too_few_cpus_are_shared_by_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

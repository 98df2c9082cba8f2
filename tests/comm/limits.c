/* Containers and resource limits, which each test sets on its own ranks; and leaks. */
#include "comm/common.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MIB (1 << 20)

static void check_large_sum(sley_comm *comm, int count)
{
    int32_t *data = malloc(count * sizeof *data);
    CHECK(data);
    int size = sley_comm_size(comm);
    for (int i = 0; i < count; i++)
        data[i] = i + sley_comm_rank(comm);
    CHECK_OK(sley_allreduce(comm, data, data, count, SLEY_I32, SLEY_SUM, NULL));
    for (int i = 0; i < count; i++)
        CHECK(data[i] == i * size + size * (size - 1) / 2);
    free(data);
}

static sley_comm *join(struct scene *scene, int rank, int size)
{
    sley_comm *comm = NULL;
    CHECK_OK(sley_comm_init(&comm, &scene->ids[0], rank, size, NULL));
    return comm;
}

/* The mounts are in a namespace of this process's own. */
static bool shrink_dev_shm(bool read_only)
{
    return (unshare(CLONE_NEWNS) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0) &&
           mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("tmpfs", "/dev/shm", "tmpfs", read_only ? MS_RDONLY : 0, "size=64k") == 0;
}

static bool deny_calls_on_other_processes(void)
{
#define DENY(call)                                                                                 \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),                                               \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        DENY(SYS_process_vm_readv),
        DENY(SYS_process_vm_writev),
        DENY(SYS_pidfd_open),
        DENY(SYS_pidfd_getfd),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

enum confinement {
    TINY_SHM,
    READ_ONLY_SHM,
    NO_PRIVILEGES
};

static void run_confined(int rank, void *arg)
{
    struct scene *scene = arg;
    scene->stage += scene->variant == NO_PRIVILEGES
                        ? deny_calls_on_other_processes()
                        : shrink_dev_shm(scene->variant == READ_ONLY_SHM);
    sley_comm *comm = join(scene, rank, 4);
    check_large_sum(comm, 2 * MIB);
    CHECK_OK(sley_barrier(comm, 0, NULL));
    line_up();
    if (rank == 2)
        raise(SIGKILL);
    CHECK_FAILS(sley_barrier(comm, 0, NULL), SLEY_EPEER, "died");
    CHECK(error_blames(1, 2));
    sley_comm_destroy(comm);
}

static void works_in_a_container(void **state)
{
    struct scene *scene = new_scene(*(int *)*state);
    fork_ranks(4, run_confined, scene);
    if (scene->stage < 4)
        skip(); /* the system did not let the ranks confine themselves */
}

static int64_t pages_in_statm(int field)
{
    long pages[2] = {0};
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%ld %ld", &pages[0], &pages[1]) == 2);
    fclose(file);
    return pages[field] * sysconf(_SC_PAGESIZE);
}

static void set_limit(int resource, rlim_t value)
{
    CHECK(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

/* Rank 1 is short of memory, and comes first or second. */
static void start_short_of_memory(int rank, void *arg)
{
    struct scene *scene = arg;
    if (rank != scene->variant)
        await_sockets(&scene->ids[0], 1);
    if (rank == 1)
        set_limit(RLIMIT_FSIZE, 4096);
    sley_comm *comm = NULL;
    sley_status st = sley_comm_init(&comm, &scene->ids[0], rank, 2, NULL);
    CHECK_FAILS(st, SLEY_ENOMEM, "bytes of shared memory needed");
    CHECK(error_blames(1, 1));
}

static void run_short_of_memory(int rank, void *arg)
{
    struct scene *scene = arg;
    sley_comm *comm = join(scene, rank, 3);
    check_sum(comm);
    CHECK_OK(sley_barrier(comm, 0, NULL));
    if (rank == 1)
        set_limit(scene->variant, scene->variant == RLIMIT_AS ? pages_in_statm(0) + 8 * MIB : MIB);
    sley_window *window = NULL;
    CHECK_FAILS(sley_window_create(&window, comm, 16 * MIB, NULL), SLEY_ENOMEM, " bytes of shared");
    CHECK(error_blames(1, 1));
    sley_comm_destroy(comm);
}

static void a_shortage_is_an_error_on_all_ranks(void **state)
{
    (void)state;
    play(2, start_short_of_memory, 0);
    play(2, start_short_of_memory, 1);
    play(3, run_short_of_memory, RLIMIT_FSIZE);
    play(3, run_short_of_memory, RLIMIT_AS);
}

static void run_with_few_descriptors(int rank, void *arg)
{
    struct scene *scene = arg;
    int before = count_entries("/proc/self/fd");
    set_limit(RLIMIT_NOFILE, 256);
    sley_comm *comm = join(scene, rank, 384);
    CHECK(count_entries("/proc/self/fd") == before + 1);
    CHECK_OK(sley_barrier(comm, 0, NULL));
    sley_comm_destroy(comm);
}

static void descriptors_do_not_grow_with_the_ranks(void **state)
{
    (void)state;
    play(384, run_with_few_descriptors, 0);
}

struct holdings {
    int descriptors, threads, mappings;
    int64_t heap, resident;
};

static struct holdings holdings(void)
{
    return (struct holdings){count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                             count_lines("/proc/self/maps", "memfd:"),
                             (int64_t)mallinfo2().uordblks, pages_in_statm(1)};
}

static void check_nothing_leaked(struct holdings before)
{
    AWAIT(holdings().threads == before.threads);
    struct holdings after = holdings();
    CHECK(after.descriptors == before.descriptors && after.mappings == before.mappings);
    CHECK(after.heap - before.heap < 24000 && after.resident - before.resident < MIB);
}

static void make_and_destroy(struct scene *scene, int rank, int round)
{
    sley_comm *comm = NULL;
    sley_comm *child = NULL;
    CHECK_OK(sley_comm_init(&comm, &scene->ids[0], rank, 2,
                            OPTIONS(.nonblocking = round % 2 ? SLEY_ON : SLEY_OFF)));
    CHECK_OK(sley_comm_duplicate(&child, comm, OPTIONS(.share = round % 3 ? SLEY_ON : SLEY_OFF)));
    check_sum(child);
    if (round % 50 == 0) {
        sley_window *window = NULL;
        check_large_sum(comm, 1 << 16);
        CHECK_OK(sley_window_create(&window, comm, 1, NULL));
        sley_comm *lonely = NULL;
        sley_unique_id id;
        CHECK_OK(sley_unique_id_create(&id));
        CHECK(sley_comm_init(&lonely, &id, 0, 2, OPTIONS(.timeout_us = 1)) == SLEY_ETIMEDOUT);
    }
    sley_comm_destroy(comm);
    sley_comm_destroy(child);
}

static void make_a_thousand(int rank, void *arg)
{
    /* The C library's caches fill, and hwloc's code is paged in, only once. */
    CHECK_OK(sley_cpu_share(NULL, 0, &(int){0}, 0, 1));
    for (int round = 0; round < 200; round++)
        make_and_destroy(arg, rank, round);
    AWAIT(holdings().threads == 1);
    struct holdings before = holdings();
    for (int round = 0; round < 500; round++)
        make_and_destroy(arg, rank, round);
    check_nothing_leaked(before);
}

static void a_thousand_communicators_leak_nothing(void **state)
{
    (void)state;
    play(2, make_a_thousand, 0);
}

/* Each attempt has one descriptor more, and so fails a step later. */
static void fail_at_each_step(int rank, void *arg)
{
    (void)rank;
    struct scene *scene = arg;
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    int first_free = open("/dev/null", O_RDONLY);
    close(first_free);
    sley_comm *comm = NULL;
    const sley_comm_options *options = OPTIONS(.timeout_us = 1);
    CHECK(sley_comm_init(&comm, &scene->ids[0], 0, 2, options) == SLEY_ETIMEDOUT);
    struct holdings before = holdings();
    for (int spare = 0; spare < 2; spare++) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){first_free + spare, limit.rlim_max}) == 0);
        CHECK_FAILS(sley_comm_init(&comm, &scene->ids[0], 0, 2, options), SLEY_ESYSTEM,
                    "Too many open files");
        CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    }
    check_nothing_leaked(before);
}

static void a_failed_init_leaks_nothing(void **state)
{
    (void)state;
    play(1, fail_at_each_step, 0);
}

static void spend_on_first_use(sley_comm *comm, void *arg)
{
    (void)arg;
    const int all[] = {0, 1, 2, 3};
    CHECK(info_of(comm).shared_bytes <= 128 * 1024 && info_of(comm).private_bytes <= 4096);
    CHECK_OK(sley_barrier_among(comm, all, 4, 0, NULL));
    check_sum(comm);
    CHECK(info_of(comm).shared_bytes <= 512 * 1024);
    CHECK_OK(sley_barrier(comm, 0, NULL));
    check_large_sum(comm, 8 * MIB);
    CHECK(info_of(comm).shared_bytes > 512 * 1024 && info_of(comm).shared_bytes <= 4 * 16 * MIB);
}

static void send_to_one_peer(sley_comm *comm, void *arg)
{
    const int64_t queue = *(int64_t *)arg;
    static unsigned char data[MIB];
    int rank = sley_comm_rank(comm);
    for (int i = 0; rank == 0 && i < MIB; i++)
        data[i] = i % 251;
    CHECK(info_of(comm).queue_bytes == queue);
    CHECK_OK(rank == 0 ? sley_send(comm, data, MIB, SLEY_U8, 1, 0, NULL) : SLEY_OK);
    CHECK_OK(rank == 1 ? sley_recv(comm, data, MIB, SLEY_U8, 0, 0, NULL) : SLEY_OK);
    for (int i = 0; rank == 1 && i < MIB; i++)
        CHECK(data[i] == i % 251);
    CHECK_OK(sley_comm_finalize(comm));
    CHECK(info_of(comm).shared_bytes > queue && info_of(comm).shared_bytes <= queue + 192 * 1024);
}

static void memory_is_spent_on_first_use(void **state)
{
    (void)state;
    const char *huge = "/sys/kernel/mm/transparent_hugepage/shmem_enabled";
    if (count_lines(huge, "[") > count_lines(huge, "[never]") + count_lines(huge, "[advise]"))
        skip(); /* shared memory comes in huge pages here */
    run_processes(4, NULL, spend_on_first_use, NULL);
    run_processes(4, NULL, send_to_one_peer, &(int64_t){256 * 1024});
    run_processes(4, OPTIONS(.queue_bytes = 2500), send_to_one_peer, &(int64_t){3072});
}

static void sum_much(sley_comm *comm, void *arg)
{
    CHECK(info_of(comm).staging_bytes == *(int64_t *)arg);
    check_large_sum(comm, MIB + 1);
}

static void any_size_of_staging_works(void **state)
{
    (void)state;
    run_processes(3, OPTIONS(.staging_bytes = 500001), sum_much, &(int64_t){500096});
    run_processes(2, OPTIONS(.staging_bytes = 8 * MIB), sum_much, &(int64_t){8 * MIB});
}

/* A copy of the descriptor stands for a forked child that lives on. */
static void leave_a_descriptor_behind(int rank, void *arg)
{
    (void)rank;
    (void)arg;
    int segment = open("/dev/null", O_RDONLY);
    close(segment);
    sley_comm *comm = NULL;
    sley_window *window = NULL;
    CHECK_OK(sley_comm_init_all(&comm, 1, NULL));
    CHECK_OK(sley_window_create(&window, comm, 4 * MIB, NULL));
    int kept = dup(segment);
    struct stat file;
    CHECK(fstat(kept, &file) == 0 && file.st_blocks * 512 >= 4 * MIB);
    sley_comm_destroy(comm);
    CHECK(fstat(kept, &file) == 0 && file.st_blocks * 512 < 4 * MIB);
}

static void the_last_rank_to_leave_gives_the_memory_back(void **state)
{
    (void)state;
    play(1, leave_a_descriptor_behind, 0);
}

static void fill_the_table(int rank, void *arg)
{
    (void)rank;
    (void)arg;
    static sley_comm *comms[16][SLEY_MAX_RANKS];
    sley_comm *first = NULL;
    float one = 1;
    CHECK_OK(sley_comm_init_all(&first, 1, NULL));
    sley_gmm_plan *plan = plan_of(first, &one);
    sley_comm_destroy(first);
    for (int i = 0; i < 16; i++)
        CHECK_OK(sley_comm_init_all(comms[i], SLEY_MAX_RANKS, NULL));
    sley_comm *extra = NULL;
    CHECK_FAILS(sley_comm_init_all(&extra, 1, NULL), SLEY_ENOMEM, "16384 communicator handles");
    CHECK(comms[15][SLEY_MAX_RANKS - 1] == first);
    CHECK_FAILS(run_plan(plan, &(float){0}, &one), SLEY_EINVAL, "has been destroyed");
    sley_comm_destroy(comms[3][7]);
    CHECK_OK(sley_comm_init_all(&extra, 1, NULL));
}

static void handles_have_a_limit_and_plans_know_a_reused_address(void **state)
{
    (void)state;
    play(1, fill_the_table, 0);
}

int main(void)
{
    int confinements[] = {TINY_SHM, READ_ONLY_SHM, NO_PRIVILEGES};
    const struct CMUnitTest tests[] = {
        {"works_with_a_tiny_dev_shm", works_in_a_container, NULL, NULL, &confinements[0]},
        {"works_with_a_read_only_dev_shm", works_in_a_container, NULL, NULL, &confinements[1]},
        {"works_without_privileges", works_in_a_container, NULL, NULL, &confinements[2]},
        cmocka_unit_test(a_shortage_is_an_error_on_all_ranks),
        cmocka_unit_test(descriptors_do_not_grow_with_the_ranks),
        cmocka_unit_test(a_thousand_communicators_leak_nothing),
        cmocka_unit_test(a_failed_init_leaks_nothing),
        cmocka_unit_test(memory_is_spent_on_first_use),
        cmocka_unit_test(any_size_of_staging_works),
        cmocka_unit_test(the_last_rank_to_leave_gives_the_memory_back),
        cmocka_unit_test(handles_have_a_limit_and_plans_know_a_reused_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

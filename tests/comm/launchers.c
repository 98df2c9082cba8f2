/* Start-up from the variables that launchers set. */
#include "comm/common.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* In these, R stands for the rank and J for a number that differs from job to job. */
static const char *const launchers[] = {
    "RANK=R WORLD_SIZE=3 LOCAL_WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=J",
    "RANK=R WORLD_SIZE=3 MASTER_PORT=29500 SLEY_JOB_ID=J",
    "OMPI_COMM_WORLD_RANK=R OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_NAMESPACE=J",
    "SLURM_PROCID=R SLURM_STEP_NUM_TASKS=3 SLURM_STEP_TASKS_PER_NODE=3 SLURM_STEP_ID=J",
    /* srun --mpi=pmi2, in a batch script that exports a size for PyTorch */
    "PMI_RANK=R PMI_SIZE=3 PMI_JOBID=J WORLD_SIZE=3 SLURM_PROCID=R SLURM_STEP_NUM_TASKS=3",
    /* srun torchrun */
    "RANK=R WORLD_SIZE=3 TORCHELASTIC_RUN_ID=J SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
};

static void set_variables(const char *words, int rank, int job)
{
    clearenv();
    char name[64];
    char value[64];
    for (int used = 0; sscanf(words, " %63[^=]=%63s%n", name, value, &used) == 2; words += used) {
        if (strcmp(value, "R") == 0 || strcmp(value, "J") == 0)
            snprintf(value, sizeof value, "%d", *value == 'R' ? rank : job);
        setenv(name, value, 1);
    }
}

/* Several communicators in a row, all of whose ranks are of this job. */
static void run_job(int rank, int32_t job)
{
    for (int round = 0; round < 3; round++) {
        sley_comm *comm = NULL;
        CHECK_OK(sley_comm_init_env(&comm, NULL));
        CHECK(sley_comm_rank(comm) == rank && sley_comm_size(comm) == 3);
        int32_t sum = 0;
        CHECK_OK(sley_allreduce(comm, &sum, &job, 1, SLEY_I32, SLEY_SUM, NULL));
        CHECK(sum == 3 * job);
        sley_comm_destroy(comm);
    }
}

static void start_under_launcher(int process, void *arg)
{
    int job = getppid() * 2 + process % 2;
    set_variables(launchers[((struct scene *)arg)->variant], process / 2, job);
    run_job(process / 2, job);
}

static void each_launcher_keeps_two_jobs_apart(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++)
        play(6, start_under_launcher, (int)i);
}

/* As MPICH's launcher starts a wrapper script: no name for the job, and a parent for each rank. */
static void start_in_a_wrapper(int rank, void *arg)
{
    set_variables("PMI_RANK=R PMI_SIZE=3 MPI_LOCALNRANKS=3 PMI_FD=J", rank, *(int *)arg);
    pid_t program = fork();
    if (program == 0) {
        run_job(rank, 1);
        _exit(0);
    }
    int status = -1;
    CHECK(waitpid(program, &status, 0) == program && status == 0);
}

static void start_from_a_shell_loop(int rank, void *arg)
{
    (void)arg;
    set_variables("RANK=R WORLD_SIZE=3", rank, 0);
    run_job(rank, 1);
}

static void a_job_with_no_name_is_known_by_its_launcher(void **state)
{
    (void)state;
    int pmi[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pmi), 0);
    fork_ranks(3, start_in_a_wrapper, &pmi[1]);
    fork_ranks(3, start_from_a_shell_loop, NULL);
}

static void start_alone(int rank, void *arg)
{
    (void)rank;
    (void)arg;
    static const struct {
        const char *variables;
        sley_status status;
        const char *message;
    } cases[] = {
        {"", SLEY_OK, ""},
        {"SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=7", SLEY_OK, ""}, /* a batch script */
        {"RANK=0", SLEY_EINVAL, "RANK is set, but WORLD_SIZE is not"},
        {"WORLD_SIZE=2", SLEY_EINVAL, "WORLD_SIZE is set, but RANK is not"},
        {"RANK=2 WORLD_SIZE=2", SLEY_EINVAL, "RANK=\"2\" is not a whole number from 0 to 1"},
        {"PMI_RANK=0 PMI_SIZE=two", SLEY_EINVAL, "PMI_SIZE=\"two\""},
        {"RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", SLEY_EINVAL, "SLEY_ROOT"},
        {"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=2(x2)", SLEY_EINVAL,
         "SLEY_ROOT"},
        {"PMI_RANK=0 PMI_SIZE=4 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 "
         "SLURM_STEP_TASKS_PER_NODE=3,1",
         SLEY_EINVAL, "SLEY_ROOT"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        set_variables(cases[i].variables, 0, 0);
        sley_comm *comm = NULL;
        CHECK_FAILS(sley_comm_init_env(&comm, NULL), cases[i].status, cases[i].message);
        CHECK(sley_comm_size(comm) == (cases[i].status == SLEY_OK ? 1 : -1));
        sley_comm_destroy(comm);
    }
}

static void odd_environments_run_alone_or_are_refused(void **state)
{
    (void)state;
    fork_ranks(1, start_alone, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_launcher_keeps_two_jobs_apart),
        cmocka_unit_test(a_job_with_no_name_is_known_by_its_launcher),
        cmocka_unit_test(odd_environments_run_alone_or_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

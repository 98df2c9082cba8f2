/* When oneDNN is refused, and what it must leave alone. The choice is made once in a process, so
 * each case has its own. */
#include "base/module.h"
#include "kernel/gemm_problem.h"
#include "kernel/onednn/abi.h"
#include "onednn/spy.h"
#include "support/ranks.h"

#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define RUNTIME_TBB 4

struct refusal {
    const char *mode, *variable, *value;
    struct spy spy;
    const char *reason;
};

static void multiply(void)
{
    const struct sley_family *family = NULL;
    CHECK_OK(sley_family_get(&family));
    struct problem problem = problem_make(
        (struct spec){.dtype = SLEY_BF16, .rows = 192, .k = 600, .n = 128, .packed = true});
    float *result = problem_run(&problem, family, 0, problem.spec.rows, problem.spec.n);
    problem_check(&problem, family, result);
    free(result);
    problem_free(&problem);
}

static void refuse(int rank, void *arg)
{
    (void)rank;
    const struct refusal *refusal = arg;
    setenv("SLEY_ONEDNN", refusal->mode, 1);
    if (refusal->variable)
        setenv(refusal->variable, refusal->value, 1);
    spy = refusal->spy;

    bool used = true;
    const char *text = NULL;
    sley_comm *comm = NULL;
    if (strcmp(refusal->mode, "on") == 0) {
        CHECK_FAILS(sley_comm_init_all(&comm, 1, NULL), SLEY_EUNSUPPORTED, refusal->reason);
        CHECK_FAILS(sley_onednn_info(&used, &text), SLEY_EUNSUPPORTED, "SLEY_ONEDNN is on, but");
    } else {
        CHECK_OK(sley_onednn_info(&used, &text));
        const long before = spy.executions;
        multiply();
        CHECK(spy.executions == before && !sley_gemm_prefers_plain(SLEY_BF16));
    }
    CHECK(!used && strstr(text, refusal->reason));
}

static void test_each_refusal_gives_its_reason(void **state)
{
    (void)state;
    static const char library[] = "SLEY_ONEDNN_LIBRARY";
    struct refusal refusals[] = {
        {"off", .spy = {.amx = SLEY_BF16}, "SLEY_ONEDNN is off"},
        {"auto", "SLEY_KERNEL", "portable", {.amx = SLEY_BF16}, "SLEY_KERNEL names a family"},
        {"auto", "ONEDNN_MAX_CPU_ISA", "AVX2", .reason = "does not multiply on AMX here"},
        {"auto", .spy = {.amx = SLEY_BF16, .idle = true}, "does not multiply on AMX here"},
        {"auto", library, "/no/libdnnl.so.3", .reason = "cannot load /no/libdnnl.so.3"},
        {"on", library, "/no/libdnnl.so.3", .reason = "cannot load /no/libdnnl.so.3"},
        {"on", library, "libm.so.6", .reason = "does not define dnnl_version"},
        {"on", .spy = {.major = 2}, "Sley needs oneDNN 3"},
        {"on", .spy = {.cpu_runtime = RUNTIME_TBB}, "cannot be kept on one thread"},
        {"on", .spy = {.idle = true}, "failed a trial matmul"},
        {"on", .spy = {.cannot_create = true}, "failed a trial matmul"},
    };
    for (size_t i = 0; i < sizeof refusals / sizeof refusals[0]; i++)
        fork_ranks(1, refuse, &refusals[i]);
}

static int count_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    int count = 0;
    for (const struct dirent *task; (task = readdir(tasks));)
        count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static void *multiply_undisturbed(void *arg)
{
    const int threads = count_threads();
    const long executions = spy.executions;
    cpu_set_t before, after;
    CHECK(sched_getaffinity(0, sizeof before, &before) == 0);
    multiply();
    CHECK(sched_getaffinity(0, sizeof after, &after) == 0);
    CHECK(spy.executions > executions && count_threads() == threads && CPU_EQUAL(&before, &after));
    return arg;
}

static void run_under_openmp(int rank, void *arg)
{
    (void)rank;
    setenv("OMP_NUM_THREADS", "5", 1);
    setenv("OMP_PROC_BIND", "true", 1);
    setenv("ONEDNN_DEFAULT_FPMATH_MODE", "BF16", 1);
    multiply_undisturbed(arg);
    pthread_t other;
    CHECK(pthread_create(&other, NULL, multiply_undisturbed, arg) == 0);
    CHECK(pthread_join(other, NULL) == 0);

    int (*get_max_threads)(void) = NULL;
    if (sley_module_symbol((void **)&get_max_threads, getenv("SLEY_ONEDNN_LIBRARY"),
                           "omp_get_max_threads") == SLEY_OK)
        CHECK(get_max_threads() == 5);
}

static void test_openmp_starts_no_thread_and_moves_none(void **state)
{
    (void)state;
    fork_ranks(1, run_under_openmp, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_refusal_gives_its_reason),
        cmocka_unit_test(test_openmp_starts_no_thread_and_moves_none),
    };
    unsetenv("SLEY_KERNEL");
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* a failed check must end the process that it is in */
    return cmocka_run_group_tests(tests, NULL, NULL);
}

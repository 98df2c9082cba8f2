#include "kernel/onednn/library.h"

#include "base/error.h"
#include "base/module.h"
#include "base/thread.h"
#include "base/util.h"

#include <dlfcn.h>
#include <sched.h>

/* Under OMP_PROC_BIND or KMP_AFFINITY, GNU's OpenMP binds the thread that loads it to the first of
 * its places, and LLVM's and Intel's bind each thread that first calls them. This undoes that. */
struct affinity {
    bool known;
    cpu_set_t cpus;
};

static void affinity_save(struct affinity *affinity)
{
    affinity->known = sched_getaffinity(0, sizeof affinity->cpus, &affinity->cpus) == 0;
}

static void affinity_restore(const struct affinity *affinity)
{
    if (affinity->known)
        sched_setaffinity(0, sizeof affinity->cpus, &affinity->cpus);
}

/* The definition that a library loaded now would be bound to ahead of its own, or null. */
static void *global_symbol(const char *name)
{
    void *program = dlopen(NULL, RTLD_NOW);
    return program ? dlsym(program, name) : NULL;
}

static sley_status check_release(struct sley_dnnl *dnnl, const char *file)
{
    void *version = NULL;
    sley_status st = sley_module_symbol(&version, file, "dnnl_version");
    if (st != SLEY_OK)
        return st;
    *(void **)&dnnl->call.version = version;
    const struct dnnl_release *release = dnnl->call.version();
    if (release->major != 3)
        return sley_fail(SLEY_EUNSUPPORTED, "%s is oneDNN %d.%d, and Sley needs oneDNN 3", file,
                         release->major, release->minor);
    if (release->cpu_runtime != DNNL_RUNTIME_OPENMP &&
        release->cpu_runtime != DNNL_RUNTIME_SEQUENTIAL)
        return sley_fail(SLEY_EUNSUPPORTED,
                         "%s cannot be kept on one thread; Sley needs a build for OpenMP or a "
                         "sequential one, not for TBB, SYCL or a thread pool",
                         file);
    /* oneDNN calls its own exported functions, and would reach the other copy's. */
    const void *other = global_symbol("dnnl_version");
    if (other && other != version)
        return sley_fail(SLEY_EUNSUPPORTED, "the program links another oneDNN than %s", file);
    return SLEY_OK;
}

static sley_status find_functions(struct dnnl_functions *call, const char *file)
{
#define FUNCTION(name) "dnnl_" #name, (void **)&call->name
    const struct {
        const char *name;
        void **address;
    } functions[] = {
        {FUNCTION(engine_create)},
        {FUNCTION(stream_create)},
        {FUNCTION(stream_wait)},
        {FUNCTION(stream_destroy)},
        {FUNCTION(memory_desc_create_with_tag)},
        {FUNCTION(memory_desc_get_size)},
        {FUNCTION(memory_desc_destroy)},
        {FUNCTION(memory_create)},
        {FUNCTION(memory_destroy)},
        {FUNCTION(primitive_attr_create)},
        {FUNCTION(primitive_attr_set_scratchpad_mode)},
        {FUNCTION(primitive_attr_set_fpmath_mode)},
        {FUNCTION(primitive_attr_destroy)},
        {FUNCTION(matmul_primitive_desc_create)},
        {FUNCTION(primitive_desc_query)},
        {FUNCTION(primitive_desc_query_md)},
        {FUNCTION(primitive_desc_destroy)},
        {FUNCTION(primitive_create)},
        {FUNCTION(primitive_get_primitive_desc)},
        {FUNCTION(primitive_execute)},
        {FUNCTION(primitive_destroy)},
    };
#undef FUNCTION
    sley_status st = SLEY_OK;
    for (size_t i = 0; i < SLEY_COUNT(functions) && st == SLEY_OK; i++)
        st = sley_module_symbol(functions[i].address, file, functions[i].name);
    return st;
}

static sley_status find_openmp(struct sley_dnnl *dnnl, const char *file)
{
    static const char get[] = "omp_get_max_threads", set[] = "omp_set_num_threads";
    struct sley_openmp *linked = &dnnl->openmp[0], *global = &dnnl->openmp[1];
    *(void **)&global->set_num_threads = global_symbol(set);
    if (global->set_num_threads)
        *(void **)&global->get_max_threads = global_symbol(get);
    sley_status st = sley_module_symbol((void **)&linked->set_num_threads, file, set);
    return st == SLEY_OK ? sley_module_symbol((void **)&linked->get_max_threads, file, get) : st;
}

sley_status sley_dnnl_load(struct sley_dnnl *dnnl, const char *file)
{
    struct affinity affinity;
    affinity_save(&affinity);
    sley_status st = check_release(dnnl, file);
    if (st == SLEY_OK)
        st = find_functions(&dnnl->call, file);
    if (st == SLEY_OK && dnnl->call.version()->cpu_runtime == DNNL_RUNTIME_OPENMP)
        st = find_openmp(dnnl, file);
    if (st == SLEY_OK &&
        dnnl->call.engine_create(&dnnl->engine, DNNL_ENGINE_CPU, 0) != DNNL_SUCCESS)
        st = sley_fail(SLEY_EUNSUPPORTED, "%s has no engine for the CPU", file);
    affinity_restore(&affinity);
    return st;
}

struct sley_dnnl_caller sley_dnnl_enter(const struct sley_dnnl *dnnl)
{
    /* OpenMP meets a thread anew in the child of a fork. */
    static _Thread_local unsigned met;
    const unsigned process = sley_fork_generation() + 1;
    struct affinity affinity = {.known = false};
    if (met != process)
        affinity_save(&affinity);
    met = process;

    struct sley_dnnl_caller caller = {{0}};
    for (int i = 0; i < SLEY_OPENMP_RUNTIMES && dnnl->openmp[i].get_max_threads; i++) {
        caller.threads[i] = dnnl->openmp[i].get_max_threads();
        if (caller.threads[i] > 1)
            dnnl->openmp[i].set_num_threads(1);
    }
    affinity_restore(&affinity);
    return caller;
}

void sley_dnnl_leave(const struct sley_dnnl *dnnl, struct sley_dnnl_caller caller)
{
    for (int i = 0; i < SLEY_OPENMP_RUNTIMES; i++)
        if (caller.threads[i] > 1)
            dnnl->openmp[i].set_num_threads(caller.threads[i]);
}

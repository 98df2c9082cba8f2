/* Loading oneDNN, and keeping it on the calling thread. */
#ifndef SLEY_KERNEL_ONEDNN_LIBRARY_H
#define SLEY_KERNEL_ONEDNN_LIBRARY_H

#include "kernel/onednn/abi.h"

#include <sley/core.h>

/* oneDNN may be bound to the OpenMP that it links, or to one that the program already had. */
#define SLEY_OPENMP_RUNTIMES 2

struct sley_openmp {
    int (*get_max_threads)(void); /* null if there is no such runtime */
    void (*set_num_threads)(int threads);
};

struct sley_dnnl {
    struct dnnl_functions call;
    struct dnnl_engine *engine;
    struct sley_openmp openmp[SLEY_OPENMP_RUNTIMES];
};

/* SLEY_EUNSUPPORTED says why `file` cannot be used. What is loaded stays for good. */
sley_status sley_dnnl_load(struct sley_dnnl *dnnl, const char *file);

/* The calling thread's own OpenMP settings. */
struct sley_dnnl_caller {
    int threads[SLEY_OPENMP_RUNTIMES];
};

/* Between these two, oneDNN plans for one thread and starts no other. */
struct sley_dnnl_caller sley_dnnl_enter(const struct sley_dnnl *dnnl);
void sley_dnnl_leave(const struct sley_dnnl *dnnl, struct sley_dnnl_caller caller);

#endif

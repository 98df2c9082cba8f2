/* Preloaded into the command, this spoils the last element of every fp32 result, to show that the
 * command's checks can fail. */
#include <sley/collective.h>
#include <sley/gmm.h>

#include <dlfcn.h>

sley_status sley_gmm_run(sley_gmm_plan *plan, const sley_gmm_args *args, sley_stream *stream)
{
    sley_status (*real)(sley_gmm_plan *, const sley_gmm_args *, sley_stream *) = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "sley_gmm_run");
    sley_status st = real(plan, args, stream);
    float *last = (float *)args->y->data + args->y->shape[0] * args->y->shape[1] - 1;
    *last += 0.01F;
    return st;
}

sley_status sley_allgather(sley_comm *comm, void *dst, const void *src, size_t count,
                           sley_dtype dtype, sley_stream *stream)
{
    __typeof__(sley_allgather) *real = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "sley_allgather");
    sley_status st = real(comm, dst, src, count, dtype, stream);
    ((float *)dst)[count * sley_comm_size(comm) - 1] += 0.01F;
    return st;
}

/* The grouped matmul on a GPU. These are members of struct sley_backend. */
#ifndef SLEY_DEVICE_GMM_H
#define SLEY_DEVICE_GMM_H

#include "stream/backend.h"

sley_status sley_device_plan(sley_gmm_plan **plan, sley_comm *comm, const sley_gmm_desc *desc);
sley_status sley_device_gmm(sley_gmm_plan *plan, const sley_gmm_args *args, sley_stream *stream);

#endif

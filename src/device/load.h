/* The module, which is loaded on first use. */
#ifndef SLEY_DEVICE_LOAD_H
#define SLEY_DEVICE_LOAD_H

#include "device/gpu.h"

sley_status sley_gpu_load(const struct sley_gpu **gpu);

/* Load it and enter `device`. On success the caller leaves it again. */
sley_status sley_gpu_enter(const struct sley_gpu **gpu, int device);

#endif

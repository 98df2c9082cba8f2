/* The tables of functions that make up sley._core. python/sley/_core.pyi has their signatures. */
#ifndef PYTHON_MODULE_H
#define PYTHON_MODULE_H

#include <Python.h>

extern PyMethodDef collective_functions[], comm_functions[], cuda_functions[], fused_functions[],
    moe_functions[], post_functions[], stream_functions[], weights_functions[], window_functions[];

#endif

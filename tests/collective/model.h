/* A model of the collectives' inputs and reductions, which shares no code with the library. */
#ifndef TEST_COLLECTIVE_MODEL_H
#define TEST_COLLECTIVE_MODEL_H

#include "support/ranks.h"

/* The model's own numbers for the ops that are made at run time. */
enum {
    MODEL_PREMUL = SLEY_BXOR + 1,
    MODEL_CUSTOM
};

/* Call once, before any ranks start. */
void model_init(void);

bool model_allows(int op, sley_dtype dtype);

/* Each `salt` gives every rank an endless input. These are its elements from `first` on. */
void model_input(void *data, sley_dtype dtype, uint64_t salt, int rank, size_t first, size_t count);

/* Element `index` of the reduction of those inputs. */
void model_reduce(void *result, sley_dtype dtype, int op, uint64_t salt, int ranks, size_t index);

/* The library's op for the model's. The caller destroys one that was made. */
sley_op model_make_op(sley_comm *comm, int op, sley_dtype dtype);

#endif

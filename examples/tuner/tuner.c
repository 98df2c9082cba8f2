/* A tuner plug-in, which sends small allreduces on many ranks up a tree.
 *
 *     $ cc -shared -fPIC tuner.c $(pkg-config --cflags --libs sley) -o tuner.so
 *     $ SLEY_TUNER=./tuner.so sley info --allreduce 1K -n 64 | grep 'Choice: tree' */
#include <sley/tuning.h>

sley_status sley_tuner_choose(sley_choice *choice, const sley_query *query)
{
    if (query->ranks >= 64 && query->count <= 1024)
        *choice = (sley_choice){.algorithm = SLEY_ALGORITHM_TREE};
    return SLEY_OK;
}

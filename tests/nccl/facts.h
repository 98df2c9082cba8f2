/* The sizes, offsets and values in an <nccl.h>. */
#ifndef TEST_NCCL_FACTS_H
#define TEST_NCCL_FACTS_H

#include <stddef.h>

#define MAX_FACTS 128

struct fact {
    const char *name; /* null after the last */
    long long value;
};

void list_our_facts(struct fact *facts);
void list_their_facts(struct fact *facts);

#endif

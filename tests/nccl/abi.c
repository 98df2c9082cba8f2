/* The library and its header against NVIDIA's header, whose path is THEIR_HEADER. */
#include "facts.h"
#include "harness.h"

#include <dlfcn.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

static void the_headers_agree(void **state)
{
    (void)state;
    struct fact ours[MAX_FACTS];
    struct fact theirs[MAX_FACTS];
    list_our_facts(ours);
    list_their_facts(theirs);
    assert_non_null(ours[0].name);
    for (int i = 0; ours[i].name; i++) {
        if (ours[i].value != theirs[i].value)
            fail_msg("%s is %lld, not %lld", ours[i].name, ours[i].value, theirs[i].value);
    }
}

/* The ncclParam calls of later versions take no communicator, and are left to NVIDIA's library. */
static void every_function_is_exported(void **state)
{
    (void)state;
    regex_t declaration;
    assert_int_equal(regcomp(&declaration,
                             "^ *(ncclResult_t|const char|void)[ *]+(p?nccl\\w+) *\\(",
                             REG_EXTENDED),
                     0);
    FILE *header = fopen(THEIR_HEADER, "r");
    assert_non_null(header);
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, header);) {
        regmatch_t parts[3];
        if (regexec(&declaration, line, 3, parts, 0) != 0 || strstr(line, "ncclParam"))
            continue;
        line[parts[2].rm_eo] = '\0';
        if (!dlsym(RTLD_DEFAULT, line + parts[2].rm_so))
            fail_msg("%s is not exported", line + parts[2].rm_so);
        count++;
    }
    assert_true(count >= 2 * 41); /* as in 2.28 */
    fclose(header);
    regfree(&declaration);
}

typedef ncclResult_t suspend_fn(ncclComm_t comm, int flags);
typedef ncclResult_t tuned_fn(const void *src, void *dst, size_t count, ncclDataType_t datatype,
                              ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                              const void *config);

static void calls_of_later_versions(void **state)
{
    (void)state;
    suspend_fn *suspend = (suspend_fn *)dlsym(RTLD_DEFAULT, "ncclCommSuspend");
    tuned_fn *allreduce = (tuned_fn *)dlsym(RTLD_DEFAULT, "ncclAllReduceConfig");
    ncclComm_t comm;
    int x[2] = {5, 0};
    /* An ncclCollConfig_t of 2.32, whose last word is an event to record. */
    uint64_t config[9] = {sizeof config, (uint64_t)23203 << 32 | 0xcafebeef};
    NCCL_OK(ncclCommInitAll(&comm, 1, NULL));
    NCCL_FAILS(suspend(comm, 1), ncclInvalidUsage, "ncclCommSuspend is not supported");
    NCCL_OK(allreduce(&x[0], &x[1], 1, ncclInt, ncclSum, comm, NULL, config));
    assert_int_equal(x[1], 5);
    config[8] = 1;
    NCCL_FAILS(allreduce(x, x, 1, ncclInt, ncclSum, comm, NULL, config), ncclInvalidUsage, "Event");
    NCCL_OK(ncclCommDestroy(comm));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_headers_agree),
        cmocka_unit_test(every_function_is_exported),
        cmocka_unit_test(calls_of_later_versions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

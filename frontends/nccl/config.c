#include "config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BLOCKS 64

sley_status nccl_struct_read(void *known, size_t bytes, const void *given, const char *initializer)
{
    struct {
        size_t size;
        unsigned magic, version;
    } head;
    memcpy(&head, given, sizeof head);
    if (head.magic != NCCL_API_MAGIC || head.size <= sizeof head || head.size % sizeof(void *) != 0)
        return NCCL_INVALID("config was not set up with %s: its size is %zu and its magic %#x",
                            initializer, head.size, head.magic);
    memcpy(known, given, head.size < bytes ? head.size : bytes);
    return SLEY_OK;
}

static sley_status check_range(const char *name, int value, int low, int high)
{
    if (value == NCCL_CONFIG_UNDEF_INT || (value >= low && value <= high))
        return SLEY_OK;
    return NCCL_INVALID("config.%s is %d; it must be from %d to %d", name, value, low, high);
}

static sley_status translate(struct nccl_config *config, const ncclConfig_t *given)
{
    ncclConfig_t known = NCCL_CONFIG_INITIALIZER;
    sley_status st = nccl_struct_read(&known, sizeof known, given, "NCCL_CONFIG_INITIALIZER");
    if (st != SLEY_OK)
        return st;
    if (known.version < NCCL_VERSION(2, 17, 0))
        known.minCTAs = known.maxCTAs = NCCL_CONFIG_UNDEF_INT;
    if (known.version < NCCL_VERSION(2, 27, 0))
        known.commName = NULL;
    int most = known.maxCTAs == NCCL_CONFIG_UNDEF_INT ? INT_MAX : known.maxCTAs;
    if (check_range("blocking", known.blocking, 0, 1) != SLEY_OK ||
        check_range("maxCTAs", known.maxCTAs, 1, INT_MAX) != SLEY_OK ||
        check_range("minCTAs", known.minCTAs, 1, most) != SLEY_OK)
        return SLEY_EINVAL;
    config->nonblocking = known.blocking == 0;
    if (known.maxCTAs != NCCL_CONFIG_UNDEF_INT)
        config->blocks = most < MAX_BLOCKS ? most : MAX_BLOCKS;
    if (known.commName)
        snprintf(config->name, sizeof config->name, "%s", known.commName);
    return SLEY_OK;
}

sley_status nccl_config_read(struct nccl_config *config, const ncclConfig_t *given,
                             const struct nccl_config *parent)
{
    *config = parent && !given ? *parent : (struct nccl_config){0};
    config->name[0] = '\0';
    sley_status st = given ? translate(config, given) : SLEY_OK;
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    if (blocking && (strcmp(blocking, "0") == 0 || strcmp(blocking, "1") == 0))
        config->nonblocking = blocking[0] == '0';
    return st;
}

sley_status nccl_call_config_check(const void *given)
{
    struct {
        size_t size;
        unsigned magic, version;
        void *extensions;
        int blocks[4];
        const char *algorithms;
        int insists, policy;
        uint64_t profiler_tag;
        void *launch_event;
    } known = {0};
    sley_status st = nccl_struct_read(&known, sizeof known, given, "NCCL_COLLCONFIG_INITIALIZER");
    if (st != SLEY_OK)
        return st;
    if (known.algorithms && known.algorithms[0] && known.insists)
        return NCCL_MISUSE("config.algSelection insists on NCCL's algorithms, which Sley lacks");
    return known.launch_event ? NCCL_MISUSE("Sley does not record config.launchCompletionEvent")
                              : SLEY_OK;
}

/* A network plug-in that can reduce: the UCX one, with a pretend switch that adds for ranks which
 * are threads of one process. It adds from the last host to the first, unlike Sley. It also
 * counts what is sent. */
#include "adder.h"

#include <sley/net.h>

#include <dlfcn.h>
#include <string.h>

#define MAX_SHARES 64
#define MAX_BYTES 4096

SLEY_API struct adder_state adder;

static const sley_net_plugin *ucx;
static const sley_net_host *sley;
static struct share {
    const sley_net_reduction *reduction; /* null if the entry is free */
    void *owner;
} shares[MAX_SHARES];

static sley_status adder_open(sley_net **net, sley_net_facts *facts, const sley_net_host *host)
{
    sley = host;
    facts->max_reduction = MAX_BYTES;
    facts->reduction_dtypes = 1 << SLEY_F32 | 1 << SLEY_U32;
    facts->reduction_ops = 1 << SLEY_SUM;
    return ucx->open(net, facts, host);
}

static sley_status adder_send(sley_net *net, sley_net_link *link, const void *header,
                              size_t header_bytes, const void *payload, size_t bytes, bool lent)
{
    adder.messages++;
    adder.bytes += (long)bytes;
    return ucx->send(net, link, header, header_bytes, payload, bytes, lent);
}

static sley_status adder_reduce(sley_net *net, const sley_net_reduction *reduction, void *owner)
{
    (void)net;
    for (int i = 0; reduction->count * 4 <= MAX_BYTES && i < MAX_SHARES; i++) {
        if (!shares[i].reduction) {
            shares[i] = (struct share){reduction, owner};
            return SLEY_OK;
        }
    }
    return sley->fail(SLEY_ESYSTEM, "the switch has no room");
}

static void adder_abandon(sley_net *net, void *owner)
{
    (void)net;
    for (int i = 0; i < MAX_SHARES; i++) {
        if (shares[i].reduction && shares[i].owner == owner) {
            shares[i].reduction = NULL;
            adder.abandoned++;
        }
    }
}

/* Find a reduction that every member has come to, and list its shares by member. */
static int find_whole(struct share **members)
{
    for (int i = 0; i < MAX_SHARES; i++) {
        const sley_net_reduction *one = shares[i].reduction;
        int found = 0;
        for (int j = 0; one && j < MAX_SHARES; j++) {
            const sley_net_reduction *other = shares[j].reduction;
            if (other && other->group == one->group && other->number == one->number) {
                members[other->member] = &shares[j];
                found++;
            }
        }
        if (one && found == one->members)
            return found;
    }
    return 0;
}

static void add_up(struct share *const *members, int count)
{
    union {
        float singles[MAX_BYTES / 4];
        uint32_t integers[MAX_BYTES / 4];
    } sum = {{0}};
    for (int m = count - 1; m >= 0; m--) {
        const sley_net_reduction *share = members[m]->reduction;
        for (int64_t i = 0; i < share->count; i++) {
            if (share->dtype == SLEY_F32)
                sum.singles[i] += ((const float *)share->src)[i];
            else
                sum.integers[i] += ((const uint32_t *)share->src)[i];
        }
    }
    adder.sums++;
    for (int m = 0; m < count; m++) {
        memcpy(members[m]->reduction->dst, &sum, members[m]->reduction->count * 4);
        members[m]->reduction = NULL;
        sley->reduced(members[m]->owner, adder.broken ? "the switch is on fire" : NULL);
    }
}

static bool adder_progress(sley_net *net)
{
    struct share *members[MAX_SHARES];
    int count = find_whole(members);
    if (count > 0)
        add_up(members, count);
    return ucx->progress(net) || count > 0;
}

static bool adder_arm(sley_net *net)
{
    struct share *members[MAX_SHARES];
    return find_whole(members) == 0 && ucx->arm(net);
}

const sley_net_plugin *sley_net_entry(void)
{
    static sley_net_plugin plugin;
    void *library = dlopen(UCX_PLUGIN, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "sley_net_entry") : NULL;
    if (!symbol)
        return NULL;
    const sley_net_plugin *(*entry)(void) = NULL;
    memcpy(&entry, &symbol, sizeof symbol);
    ucx = entry();
    plugin = *ucx;
    plugin.name = "adder";
    plugin.open = adder_open;
    plugin.send = adder_send;
    plugin.progress = adder_progress;
    plugin.arm = adder_arm;
    plugin.reduce = adder_reduce;
    plugin.abandon = adder_abandon;
    return &plugin;
}

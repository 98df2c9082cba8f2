#include "transport/ucx/config.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAME_BYTES = 64,
    DEVICES_BYTES = 2048,
    ROOM_FOR_HEADERS = 1024
};

static bool user_has_set(const char *prefix, const char *key)
{
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "UCX_%s%s", prefix, key);
    return getenv(name) != NULL;
}

/* The result is ignored because releases differ in the keys that they know. */
static void set(ucp_config_t *config, const char *key, const char *value)
{
    if (!user_has_set("", key))
        (void)ucp_config_modify(config, key, value);
}

/* Older releases take a transport's key without its prefix, and newer ones with it. */
static void set_tcp(ucp_config_t *config, const char *key, const char *value)
{
    if (user_has_set("TCP_", key) || user_has_set("", key))
        return;
    char prefixed[NAME_BYTES];
    snprintf(prefixed, sizeof prefixed, "TCP_%s", key);
    set(config, key, value);
    set(config, prefixed, value);
}

/* Append ",DEVICE:PORT" for each InfiniBand or RoCE port. Returns whether there is one. */
static bool append_rdma_ports(char *list, size_t capacity)
{
    glob_t ports;
    if (glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports) != 0)
        return false;
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        const char *device = ports.gl_pathv[i] + strlen("/sys/class/infiniband/");
        size_t used = strlen(list);
        snprintf(list + used, capacity - used, ",%.*s:%s", (int)strcspn(device, "/"), device,
                 strrchr(device, '/') + 1);
    }
    globfree(&ports);
    return true;
}

static void configure_tcp(ucp_config_t *config, const sley_net_host *host)
{
    char segment[NAME_BYTES];
    snprintf(segment, sizeof segment, "%zu", SLEY_UCX_MAX_PAYLOAD + ROOM_FOR_HEADERS);
    /* UCX refuses to send segments larger than it receives, so the two change together. */
    if (!user_has_set("TCP_", "TX_SEG_SIZE") && !user_has_set("TCP_", "RX_SEG_SIZE")) {
        set_tcp(config, "TX_SEG_SIZE", segment);
        set_tcp(config, "RX_SEG_SIZE", segment);
    }
    /* UCX 1.13 cannot use ::1, and peers that meet on loopback all make the same choice. */
    const char *family = host->ipv6 ? "inet6" : "inet";
    set_tcp(config, "AF_PRIO", strcmp(host->interface, "lo") == 0 ? "inet,inet6" : family);
    set_tcp(config, "CONN_NB", "y");       /* or connecting to a dead host blocks for minutes */
    set_tcp(config, "BRIDGE_ENABLE", "y"); /* the interface was chosen by its route */
}

ucs_status_t sley_ucx_init(ucp_context_h *context, bool *plain_tcp, const sley_net_host *host)
{
    ucp_config_t *config = NULL;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return status;

    char devices[DEVICES_BYTES];
    snprintf(devices, sizeof devices, "%s", host->interface);
    bool rdma = append_rdma_ports(devices, sizeof devices);
    set(config, "NET_DEVICES", devices);
    set(config, "TLS", rdma ? "tcp,ib" : "tcp");
    set(config, "ADAPTIVE_PROGRESS", "n"); /* or a first message waits for UCX's own thread */
    configure_tcp(config, host);
    if (!rdma) {
        /* TCP registers no memory, and the cache of registrations would patch mmap(). */
        set(config, "RCACHE_ENABLE", "n");
        /* TCP's "short" protocol writes from the caller's memory and completes at once. */
        set(config, "ZCOPY_THRESH", "inf");
        set(config, "RNDV_THRESH", "inf");
        /* Sley has heartbeats, and these would start the handshake that link.c avoids. */
        set(config, "KEEPALIVE_INTERVAL", "inf");
    }
    *plain_tcp = !rdma && !user_has_set("", "BCOPY_THRESH") && !user_has_set("", "ZCOPY_THRESH") &&
                 !user_has_set("", "RNDV_THRESH");

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    status = ucp_init(&params, config, context);
    ucp_config_release(config);
    return status;
}

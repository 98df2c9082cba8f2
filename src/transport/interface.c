#include "transport/interface.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/util.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct sley_ip sley_ip_from(const struct sockaddr *address)
{
    struct sley_ip ip = {0};
    if (address && address->sa_family == AF_INET) {
        ip.version = 4;
        memcpy(ip.bytes, &((const struct sockaddr_in *)address)->sin_addr, 4);
    } else if (address && address->sa_family == AF_INET6) {
        const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
        bool mapped = IN6_IS_ADDR_V4MAPPED(six);
        ip.version = mapped ? 4 : 6;
        memcpy(ip.bytes, six->s6_addr + (mapped ? 12 : 0), mapped ? 4 : 16);
    }
    return ip;
}

unsigned sley_ip_to(struct sockaddr_storage *address, struct sley_ip ip, int port)
{
    if (ip.version == 4) {
        struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
        memcpy(&four.sin_addr, ip.bytes, 4);
        memcpy(address, &four, sizeof four);
        return sizeof four;
    }
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
    memcpy(&six.sin6_addr, ip.bytes, 16);
    memcpy(address, &six, sizeof six);
    return sizeof six;
}

bool sley_ip_is_loopback(struct sley_ip ip)
{
    return ip.version == 4 ? ip.bytes[0] == 127 : memcmp(ip.bytes, &in6addr_loopback, 16) == 0;
}

void sley_append_ip(char *text, size_t size, struct sley_ip ip)
{
    char digits[INET6_ADDRSTRLEN] = "";
    inet_ntop(ip.version == 4 ? AF_INET : AF_INET6, ip.bytes, digits, sizeof digits);
    sley_append(text, size, ip.version == 4 ? "%s" : "[%s]", digits);
}

static int add_ip(struct sley_ip *ips, int count, int capacity, struct sley_ip ip)
{
    for (int i = 0; i < count; i++) {
        if (memcmp(&ips[i], &ip, sizeof ip) == 0)
            return count;
    }
    if (ip.version == 0 || count == capacity)
        return count;
    ips[count] = ip;
    return count + 1;
}

int sley_ip_resolve(struct sley_ip *ips, int capacity, const char *host, const char **trouble)
{
    struct addrinfo *found = NULL;
    int result = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    *trouble = gai_strerror(result);
    int count = 0;
    for (const struct addrinfo *each = found; result == 0 && each; each = each->ai_next)
        count = add_ip(ips, count, capacity, sley_ip_from(each->ai_addr));
    if (result == 0)
        freeaddrinfo(found);
    return count;
}

/* Whether `list` has the start of `name`; after a "=", all of it; after a "^", the opposite. */
static bool is_listed(const char *name, const char *list)
{
    bool negated = *list == '^';
    list += negated;
    bool exact = *list == '=';
    list += exact;
    while (*(list += strspn(list, ", \t\r\n"))) {
        size_t length = strcspn(list, ", \t\r\n");
        if (strncmp(name, list, length) == 0 && (!exact || name[length] == '\0'))
            return !negated;
        list += length;
    }
    return negated;
}

static bool is_usable(const struct ifaddrs *each)
{
    struct sley_ip ip = sley_ip_from(each->ifa_addr);
    bool link_local = ip.version == 6 && ip.bytes[0] == 0xfe && (ip.bytes[1] & 0xc0) == 0x80;
    const char *wanted = sley_setting_peek(SLEY_SETTING_INTERFACE);
    return ip.version != 0 && !link_local && (each->ifa_flags & IFF_UP) &&
           (!*wanted || is_listed(each->ifa_name, wanted));
}

#define TIERS 4

/* Lower is likelier to lead to other hosts. */
static int tier_of(const struct ifaddrs *each)
{
    if (each->ifa_flags & IFF_LOOPBACK)
        return 3;
    if (is_listed(each->ifa_name, "docker,br-,virbr,cni,flannel,podman,lxc"))
        return 2;
    return each->ifa_addr->sa_family == AF_INET6;
}

int sley_ip_own(struct sley_ip *ips, int capacity)
{
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return 0;
    int count = 0;
    for (int tier = 0; tier < TIERS - 1; tier++) {
        for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
            if (is_usable(each) && tier_of(each) == tier)
                count = add_ip(ips, count, capacity, sley_ip_from(each->ifa_addr));
        }
    }
    freeifaddrs(all);
    return count;
}

sley_status sley_interface_choose(struct sley_interface *interface, struct sley_ip routed)
{
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return sley_fail_errno(errno, "cannot list the network interfaces");
    int best = INT32_MAX;
    char seen[256] = "";
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        struct sley_ip ip = sley_ip_from(each->ifa_addr);
        if (ip.version == routed.version)
            sley_append(seen, sizeof seen, " %s", each->ifa_name);
        if (!is_usable(each))
            continue;
        bool routes = memcmp(&ip, &routed, sizeof ip) == 0 ||
                      (sley_ip_is_loopback(routed) && sley_ip_is_loopback(ip) &&
                       ip.version == routed.version);
        int rank = routes ? -1 : tier_of(each) + (ip.version == routed.version ? 0 : TIERS);
        if (rank < best) {
            best = rank;
            interface->ip = ip;
            /* An alias such as eth0:1 belongs to its interface. */
            snprintf(interface->name, sizeof interface->name, "%.*s",
                     (int)strcspn(each->ifa_name, ":"), each->ifa_name);
        }
    }
    freeifaddrs(all);
    if (best < INT32_MAX)
        return SLEY_OK;
    return sley_fail(SLEY_EINVAL,
                     "SLEY_INTERFACE=\"%s\" allows no interface that is up and has an address; "
                     "this host has:%s",
                     sley_setting_peek(SLEY_SETTING_INTERFACE), seen);
}

void sley_interface_use(struct sley_interface *interface, int version)
{
    struct ifaddrs *all = NULL;
    if (interface->ip.version == version || getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        struct sley_ip ip = sley_ip_from(each->ifa_addr);
        if (ip.version == version && is_usable(each) &&
            strcmp(each->ifa_name, interface->name) == 0) {
            interface->ip = ip;
            break;
        }
    }
    freeifaddrs(all);
}

uint64_t sley_machine_key(void)
{
    char text[HOST_NAME_MAX + 1] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
        gethostname(text, sizeof text - 1);
    if (fd >= 0)
        close(fd);
    uint64_t key = 0;
    for (const char *at = text; *at; at++)
        key = sley_mix(key, (unsigned char)*at);
    return key;
}

uint64_t sley_host_key(void)
{
    struct stat network = {0};
    stat("/proc/thread-self/ns/net", &network);
    return sley_mix(sley_machine_key(), network.st_ino) | 1;
}

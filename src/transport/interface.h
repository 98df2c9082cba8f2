/* IP addresses, and this host's network interfaces as SLEY_INTERFACE filters them. */
#ifndef SLEY_TRANSPORT_INTERFACE_H
#define SLEY_TRANSPORT_INTERFACE_H

#include <sley/core.h>

struct sockaddr;
struct sockaddr_storage;

/* Plain bytes, which travel in ids and between hosts. */
struct sley_ip {
    uint8_t version; /* 4 or 6; 0 for no address */
    uint8_t bytes[16];
};

struct sley_interface {
    char name[16];
    struct sley_ip ip;
};

/* An IPv4 address in IPv6 form becomes plain IPv4. */
struct sley_ip sley_ip_from(const struct sockaddr *address);

/* Returns the length. */
unsigned sley_ip_to(struct sockaddr_storage *address, struct sley_ip ip, int port);

bool sley_ip_is_loopback(struct sley_ip ip);

/* Append "10.0.0.1" or "[fd00::1]". */
void sley_append_ip(char *text, size_t size, struct sley_ip ip);

/* The addresses of a name or a literal, `capacity` at most. Returns how many; with none, `*trouble`
 * says why. */
int sley_ip_resolve(struct sley_ip *ips, int capacity, const char *host, const char **trouble);

/* The addresses by which other hosts may reach this one, the likeliest first. Returns how many. */
int sley_ip_own(struct sley_ip *ips, int capacity);

/* The interface for traffic between hosts, given this host's end of a connection to the root. */
sley_status sley_interface_choose(struct sley_interface *interface, struct sley_ip routed);

/* Change to the interface's address of this IP version, if it has one. */
void sley_interface_use(struct sley_interface *interface, int version);

/* The same in all processes that share CPUs; and in all that share a network stack too. */
uint64_t sley_machine_key(void);
uint64_t sley_host_key(void);

#endif

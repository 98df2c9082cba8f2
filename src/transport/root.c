#include "transport/root.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/util.h"

#include <stdio.h>
#include <string.h>

/* Below the ports that Linux gives to outgoing connections, and those usual for MASTER_PORT. */
#define FIRST_PORT 20000
#define PORT_COUNT 9000

sley_status sley_root_parse(struct sley_root *root, const char *text, const char *what)
{
    const char *host = text + strspn(text, " \t");
    size_t length = strcspn(host, " \t\r\n");
    bool good = host[length + strspn(host + length, " \t\r\n")] == '\0';
    const char *colon = strchr(host, ':');
    if (*host == '[') {
        const char *end = strchr(++host, ']');
        good = good && end && (end[1] == ':' || end + 2 - host == (ptrdiff_t)length);
        length = good ? (size_t)(end - host) : 0;
        colon = good && end[1] == ':' ? end + 1 : NULL;
    } else if (colon && colon == strrchr(host, ':')) {
        length = (size_t)(colon - host);
    } else {
        colon = NULL;
    }
    int64_t port = 0;
    if (!good || length == 0 || length >= sizeof root->name ||
        (colon && !sley_parse_integer(colon + 1, 1, 65535, &port)))
        return sley_fail(SLEY_EINVAL,
                         "%s=\"%.300s\" is not HOST, HOST:PORT or [IPV6]:PORT, with a port from 1 "
                         "to 65535",
                         what, text);
    snprintf(root->name, sizeof root->name, "%.*s", (int)length, host);
    root->port = (int)port;
    return SLEY_OK;
}

bool sley_root_is_local(const struct sley_root *root)
{
    return strcmp(root->name, "localhost") == 0 || strcmp(root->name, "::1") == 0 ||
           strncmp(root->name, "127.", 4) == 0;
}

int sley_root_port(const struct sley_root *root, uint64_t job_name, int index)
{
    if (index == 0 && root->port != 0)
        return root->port;
    return FIRST_PORT + (int)(sley_mix(sley_mix(0, job_name), index) % PORT_COUNT);
}

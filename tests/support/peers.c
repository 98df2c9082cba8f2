#include "support/peers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int64_t operations_of(const sley_comm *comm, int rank)
{
    sley_peer_info info = {.size = sizeof info};
    CHECK_OK(sley_comm_get_peer(comm, &info, rank));
    return info.operations;
}

void await_entry(const sley_comm *comm, int peer)
{
    AWAIT(operations_of(comm, peer) > operations_of(comm, sley_comm_rank(comm)));
}

static bool record_has(const sley_comm *comm, const char *path, int peer, const char *text)
{
    char start[32];
    snprintf(start, sizeof start, "{\"rank\":%d,", peer);
    CHECK_OK(sley_comm_dump(comm, path));
    FILE *file = fopen(path, "r");
    CHECK(file);
    bool found = false;
    for (char line[8192]; !found && fgets(line, sizeof line, file);)
        found = strstr(line, start) && strstr(line, text);
    fclose(file);
    return found;
}

void await_record(const sley_comm *comm, int peer, const char *text)
{
    char path[] = "/tmp/sley-test-record-XXXXXX";
    CHECK(close(mkstemp(path)) == 0);
    AWAIT(record_has(comm, path, peer, text));
    unlink(path);
}

int64_t timeout_without(const sley_comm *comm, int victim, int64_t short_us)
{
    int hasty = victim == 0 ? 1 : 0;
    if (sley_comm_rank(comm) != hasty)
        return SLEY_TIMEOUT_NEVER;
    for (int peer = hasty + 1; peer < sley_comm_size(comm); peer++) {
        if (peer != victim)
            await_entry(comm, peer);
    }
    return short_us;
}

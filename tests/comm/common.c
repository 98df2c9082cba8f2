#include "comm/common.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct scene *new_scene(int variant)
{
    struct scene *scene = shared_zeroes(sizeof *scene);
    scene->variant = variant;
    CHECK_OK(sley_unique_id_create(&scene->ids[0]));
    CHECK_OK(sley_unique_id_create(&scene->ids[1]));
    return scene;
}

void play(int size, process_fn *fn, int variant)
{
    fork_ranks(size, fn, new_scene(variant));
}

void check_sum(sley_comm *comm)
{
    int64_t size = sley_comm_size(comm);
    int64_t value = sley_comm_rank(comm) + 1;
    CHECK_OK(sley_allreduce(comm, &value, &value, 1, SLEY_I64, SLEY_SUM, NULL));
    CHECK(value == size * (size + 1) / 2);
}

sley_comm_info info_of(const sley_comm *comm)
{
    sley_comm_info info = {.size = sizeof info};
    CHECK_OK(sley_comm_get_info(comm, &info));
    return info;
}

int count_entries(const char *folder)
{
    DIR *entries = opendir(folder);
    CHECK(entries);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(entries));)
        count += entry->d_name[0] != '.';
    closedir(entries);
    return count;
}

int count_lines(const char *path, const char *text)
{
    FILE *file = fopen(path, "r");
    CHECK(file);
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, file);)
        count += strstr(line, text) != NULL;
    fclose(file);
    return count;
}

const char *meeting_place(const sley_unique_id *id)
{
    static char place[64];
    uint64_t name;
    memcpy(&name, id->bytes + 8, sizeof name);
    snprintf(place, sizeof place, "sley-%u-%016" PRIx64, (unsigned)geteuid(), name);
    return place;
}

void await_sockets(const sley_unique_id *id, int count)
{
    AWAIT(count_lines("/proc/net/unix", meeting_place(id)) >= count);
}

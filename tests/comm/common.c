#include "comm/common.h"

#include <dirent.h>
#include <glob.h>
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

#define ONE_BY_ONE(element)                                                                        \
    (&(sley_tensor){                                                                               \
        .data = (element), .dtype = SLEY_F32, .ndim = 2, .shape = {1, 1}, .stride = {1, 1}})

sley_gmm_plan *plan_of(sley_comm *comm, float *weight)
{
    sley_gmm_plan *plan = NULL;
    sley_gmm_desc desc = {.size = sizeof desc, .groups = 1, .weight = ONE_BY_ONE(weight)};
    CHECK_OK(sley_gmm_plan_create(&plan, comm, &desc));
    return plan;
}

sley_status run_plan(sley_gmm_plan *plan, float *y, float *x)
{
    sley_gmm_args args = {sizeof args, .y = ONE_BY_ONE(y), .y_count = 1, .x = ONE_BY_ONE(x),
                          .x_count = 1};
    return sley_gmm_run(plan, &args, NULL);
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
    if (!file)
        return 0; /* a thread's file goes with it */
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, file);)
        count += strstr(line, text) != NULL;
    fclose(file);
    return count;
}

int count_threads(const char *text)
{
    glob_t found;
    CHECK(glob("/proc/self/task/*/comm", 0, NULL, &found) == 0);
    int count = 0;
    for (size_t i = 0; i < found.gl_pathc; i++)
        count += count_lines(found.gl_pathv[i], text);
    globfree(&found);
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

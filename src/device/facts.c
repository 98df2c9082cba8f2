#include "device/facts.h"

#include "base/options.h"
#include "base/topology.h"
#include "device/load.h"

#include <sley/bind.h>
#include <sley/comm_info.h>

#include <hwloc.h>
#include <hwloc/linux.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void sysfs_path(char *path, size_t size, const struct sley_gpu_facts *facts,
                       const char *file)
{
    snprintf(path, size, "/sys/bus/pci/devices/%s/%s", facts->bus_id, file);
}

static int numa_node_of(const struct sley_gpu_facts *facts)
{
    char path[128];
    char text[16];
    sysfs_path(path, sizeof path, facts, "numa_node");
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    int node = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : -1;
    fclose(file);
    return node;
}

/* They are kept, since callers get pointers into them. */
static sley_status describe(const struct sley_gpu_facts **facts, int device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct sley_gpu_facts known[SLEY_MAX_DEVICES];
    const struct sley_gpu *gpu = NULL;
    sley_status st = sley_gpu_load(&gpu);
    if (st != SLEY_OK)
        return st;
    pthread_mutex_lock(&lock);
    if (device < 0 || device >= SLEY_MAX_DEVICES || known[device].multiprocessors == 0) {
        struct sley_gpu_facts found;
        st = gpu->describe(&found, device);
        if (st == SLEY_OK) {
            found.numa_node = numa_node_of(&found);
            known[device] = found;
        }
    }
    pthread_mutex_unlock(&lock);
    if (st == SLEY_OK)
        *facts = &known[device];
    return st;
}

/* Containers repeat process ids, so the moment of loading tells their processes apart. */
static int64_t loaded_ns;

__attribute__((constructor)) static void note_loading(void)
{
    loaded_ns = sley_now_ns();
}

sley_status sley_card_describe(struct sley_card *card, int device)
{
    const struct sley_gpu_facts *facts = NULL;
    sley_status st = describe(&facts, device);
    if (st != SLEY_OK)
        return st;
    card->facts = *facts;
    card->process = sley_mix(sley_mix(sley_mix(0, loaded_ns), getpid()), (uintptr_t)&loaded_ns);
    return SLEY_OK;
}

bool sley_same_gpu(const struct sley_attachment *self, int a, int b)
{
    return memcmp(self->cards[a].facts.uuid, self->cards[b].facts.uuid,
                  sizeof self->cards->facts.uuid) == 0;
}

int sley_gpu_sharers(const struct sley_attachment *self, int rank)
{
    int count = 0;
    for (int other = 0; other < self->comm->size; other++)
        count += sley_same_gpu(self, rank, other);
    return count;
}

static bool is_on_this_host(const sley_comm *comm, int rank)
{
    return sley_comm_host_of(comm, rank) == sley_comm_host_of(comm, comm->rank);
}

static sley_cuda_reach link_to(const struct sley_attachment *self, int peer)
{
    int rank = self->comm->rank;
    if (!is_on_this_host(self->comm, peer))
        return SLEY_REACH_HOST;
    if (sley_same_gpu(self, rank, peer))
        return SLEY_REACH_SAME;
    return self->gpu->has_nvlink(self->cards[rank].facts.bus_id, self->cards[peer].facts.bus_id)
               ? SLEY_REACH_NVLINK
               : SLEY_REACH_PCIE;
}

int sley_gpu_clique(const struct sley_attachment *self)
{
    for (int peer = 0; peer < self->comm->rank; peer++) {
        sley_cuda_reach link = link_to(self, peer);
        if (link == SLEY_REACH_SAME || link == SLEY_REACH_NVLINK)
            return peer;
    }
    return self->comm->rank;
}

/* Keep in `mask` the CPUs that sysfs says are near the GPU. False if that leaves none. */
static bool keep_near(cpu_set_t *mask, const struct sley_gpu_facts *facts)
{
    char path[128];
    sysfs_path(path, sizeof path, facts, "local_cpus");
    hwloc_bitmap_t near = hwloc_bitmap_alloc();
    bool known = near && hwloc_linux_read_path_as_cpumask(path, near) == 0;
    for (int cpu = 0; known && cpu < CPU_SETSIZE; cpu++) {
        if (!hwloc_bitmap_isset(near, cpu))
            CPU_CLR(cpu, mask);
    }
    hwloc_bitmap_free(near);
    return known && CPU_COUNT(mask) > 0;
}

sley_status sley_gpu_bind(const struct sley_attachment *self)
{
    const sley_comm *comm = self->comm;
    const struct sley_gpu_facts *facts = &self->cards[comm->rank].facts;
    const cpu_set_t *allowed = &sley_comm_member(comm, comm->rank)->cpus.mask;
    cpu_set_t mask = *allowed;
    if (!keep_near(&mask, facts))
        return sley_comm_bind(comm);
    struct sley_place place = {0};
    for (int r = 0; r < comm->size; r++) {
        bool rival = is_on_this_host(comm, r) &&
                     self->cards[r].facts.numa_node == facts->numa_node &&
                     CPU_EQUAL(&sley_comm_member(comm, r)->cpus.mask, allowed);
        place.rank += rival && r < comm->rank;
        place.ranks += rival;
    }
    return sley_bind_within(&mask, place.rank, place.ranks);
}

static sley_cuda_info info_of(const struct sley_gpu_facts *facts)
{
    return (sley_cuda_info){.device = facts->device,
                            .name = facts->name,
                            .bus_id = facts->bus_id,
                            .compute_major = facts->major,
                            .compute_minor = facts->minor,
                            .multiprocessors = facts->multiprocessors,
                            .memory_bytes = facts->memory_bytes,
                            .numa_node = facts->numa_node,
                            .cumem = facts->cumem,
                            .dma_buf = facts->dma_buf,
                            .multicast = facts->multicast};
}

sley_status sley_cuda_get_device(sley_cuda_info *info, int device)
{
    const struct sley_gpu_facts *facts = NULL;
    sley_status st = describe(&facts, device);
    if (st != SLEY_OK)
        return st;
    sley_cuda_info ours = info_of(facts);
    return sley_options_write(info, &ours, sizeof ours, "sley_cuda_info");
}

int sley_comm_cuda_device(const sley_comm *comm)
{
    const struct sley_attachment *self =
        sley_comm_hosts(comm) > 0 ? sley_attachment_of(comm) : NULL;
    return self ? self->device : -1;
}

sley_status sley_comm_get_cuda(const sley_comm *comm, sley_cuda_info *info, int rank)
{
    if (sley_comm_cuda_device(comm) < 0)
        return sley_fail(SLEY_EINVAL, "comm is not a communicator that has been attached to a GPU");
    if (rank < 0 || rank >= comm->size)
        return sley_fail(SLEY_EINVAL, "rank is %d; ranks are from 0 to %d", rank, comm->size - 1);
    const struct sley_attachment *self = sley_attachment_of(comm);
    sley_cuda_info ours = info_of(&self->cards[rank].facts);
    ours.reach = self->arena->copies[rank] ? link_to(self, rank) : SLEY_REACH_HOST;
    ours.clique = self->cards[rank].clique;
    ours.sharers = sley_gpu_sharers(self, rank);
    ours.kernels = self->kernels;
    return sley_options_write(info, &ours, sizeof ours, "sley_cuda_info");
}

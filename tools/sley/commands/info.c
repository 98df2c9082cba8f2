/* sley info: what the library finds on this machine, and what it chooses. */
#include "cli.h"
#include "launch/topology.h"
#include "util.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define LABEL "%-13s"

static void print_cpu(const struct topology *topology)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(topology->machine, HWLOC_OBJ_PACKAGE, 0);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    struct utsname system = {0};
    uname(&system);
    printf(LABEL "%s (%s)\n", "CPU", model ? model : "unknown model", system.machine);
}

static void print_topology(const struct topology *topology)
{
    static const struct {
        hwloc_obj_type_t type;
        const char *name;
    } parts[] = {{HWLOC_OBJ_PACKAGE, "package"},
                 {HWLOC_OBJ_NUMANODE, "NUMA node"},
                 {HWLOC_OBJ_CORE, "core"},
                 {HWLOC_OBJ_PU, "hardware thread"}};
    printf(LABEL, "Topology");
    for (size_t i = 0; i < COUNT(parts); i++) {
        int count = hwloc_get_nbobjs_by_type(topology->machine, parts[i].type);
        printf("%s%d %s%s", i ? ", " : "", count, parts[i].name, plural(count));
    }
    printf("\n");
}

static void print_caches(const struct topology *topology)
{
    static const hwloc_obj_type_t levels[] = {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE,
                                              HWLOC_OBJ_L3CACHE, HWLOC_OBJ_L4CACHE};
    char text[256] = "";
    for (size_t i = 0; i < COUNT(levels); i++) {
        hwloc_obj_t cache = hwloc_get_obj_by_type(topology->machine, levels[i], 0);
        if (cache)
            append(text, sizeof text, "%sL%zu %d x %" PRIu64 " KiB", *text ? ", " : "", i + 1,
                   hwloc_get_nbobjs_by_type(topology->machine, levels[i]),
                   (uint64_t)cache->attr->cache.size / 1024);
    }
    printf(LABEL "%s\n", "Data caches", *text ? text : "unknown");
}

static void print_cpu_list(hwloc_const_bitmap_t cpus)
{
    char text[4096];
    hwloc_bitmap_list_snprintf(text, sizeof text, cpus);
    printf("%s", text);
}

static void print_usable_cpus(const struct topology *topology)
{
    int usable = sley_usable_cpus();
    printf(LABEL "%d (affinity mask ", "Usable CPUs", usable);
    print_cpu_list(topology->mask);
    printf("%s)\n", usable < hwloc_bitmap_weight(topology->mask) ? ", under a CPU quota" : "");
}

static void print_binding(int ranks)
{
    hwloc_bitmap_t share = hwloc_bitmap_alloc();
    for (int rank = 0; share && rank < ranks; rank++) {
        int cpus[CPU_SETSIZE];
        int count = 0;
        if (sley_cpu_share(cpus, CPU_SETSIZE, &count, rank, ranks) != SLEY_OK)
            break;
        hwloc_bitmap_zero(share);
        for (int i = 0; i < count; i++)
            hwloc_bitmap_set(share, cpus[i]);
        printf(LABEL "rank %d on CPUs ", rank ? "" : "Binding", rank);
        print_cpu_list(share);
        printf("\n");
    }
    hwloc_bitmap_free(share);
}

static void print_kernels(const char *chosen)
{
    bool runnable = false;
    const char *name = NULL;
    for (int i = 0; (name = sley_kernel_at(i, &runnable)); i++) {
        const char *state = runnable ? "available" : "not on this CPU";
        printf(LABEL "%-11s %s\n", i ? "" : "Kernels", name,
               strcmp(name, chosen) == 0 ? "chosen" : state);
    }
}

static sley_status print_onednn(void)
{
    bool used = false;
    const char *text = NULL;
    sley_status st = sley_onednn_info(&used, &text);
    printf(LABEL "%s%s\n", "oneDNN", used ? "" : "not used: ", text);
    return st;
}

static void print_settings(void)
{
    printf("\nSettings\n");
    const sley_setting *setting = NULL;
    for (int i = 0; (setting = sley_setting_at(i)); i++) {
        printf("  %s=%s", setting->name, setting->value);
        if (strcmp(setting->value, setting->default_value) != 0)
            printf(" (default: %s)", *setting->default_value ? setting->default_value : "unset");
        printf("\n      %s\n", setting->help);
    }
}

static sley_status print_plan(int64_t ranks, int64_t hosts, int64_t bytes, sley_dtype dtype)
{
    int64_t count = bytes / (int64_t)sley_dtype_size(dtype);
    sley_query query = {
        .size = sizeof query, .ranks = ranks, .count = count, .dtype = dtype, .hosts = hosts};
    sley_choice choice = {.size = sizeof choice};
    char reasons[8192];
    sley_status st = sley_planner_explain(&choice, reasons, sizeof reasons, &query);
    if (st == SLEY_OK)
        printf("Allreduce: the sum of %" PRId64 " x %s\n%s", count, sley_dtype_name(dtype),
               reasons);
    return st;
}

static int info_main(char **words)
{
    int64_t ranks = -1;
    int64_t bytes = -1;
    int dtype = 0;
    int64_t hosts = 0;
    const struct flag flags[] = {
        cli_ranks_flag(&ranks, "Also show the CPUs that N ranks would be bound to"),
        {"--allreduce", "SIZE", "Instead, explain the plan for this size on N ranks (default 2)",
         .bytes = &bytes},
        cli_dtype_flag(&dtype, "The type of that allreduce (default fp32)"),
        {"--hosts", "H", "The hosts that its ranks are spread over (default 1)", .number = &hosts,
         .low = 1, .high = SLEY_MAX_RANKS},
        {0},
    };
    const struct syntax syntax = {"[-n N] [--allreduce SIZE [--dtype TYPE] [--hosts H]]",
                                  "Print the CPU, its topology, the kernels and all settings.",
                                  .flags = flags};
    cli_parse(&syntax, words);
    if (bytes >= 0 && ranks < 0)
        ranks = hosts > 2 ? hosts : 2;
    if (bytes >= 0)
        return cli_exit_status(print_plan(ranks, hosts, bytes, cli_dtype(dtype, SLEY_F32)));
    if (dtype || hosts)
        cli_misuse("%s goes with --allreduce", dtype ? "--dtype" : "--hosts");

    printf(LABEL "%s\n", "Sley", sley_version());
    struct topology topology = {0};
    int status = cli_exit_status(topology_load(&topology));
    if (status == EXIT_SUCCESS) {
        print_cpu(&topology);
        print_topology(&topology);
        print_caches(&topology);
        print_usable_cpus(&topology);
        if (ranks > 1)
            print_binding((int)ranks);
        topology_free(&topology);
    }
    /* A bad setting is when this listing is needed most, so the complaint comes after it. */
    const char *chosen = "";
    sley_status st = sley_settings_check();
    if (st == SLEY_OK)
        st = sley_kernel_name(&chosen);
    print_kernels(chosen);
    if (st == SLEY_OK)
        st = print_onednn();
    print_settings();
    fflush(stdout);
    return st == SLEY_OK ? status : cli_exit_status(st);
}

const struct command info_command = {"info", "Print the CPU, topology, kernels and settings",
                                     info_main};

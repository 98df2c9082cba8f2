#include "transport/origin.h"

#include "base/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* In a list such as "rack[2-3]-node[07,09-12],login", each bracket gives its first number. */
void sley_origin_of_srun(struct sley_root *root)
{
    const char *at = getenv("SLURM_STEP_NODELIST");
    size_t length = 0;
    bool in_range = false;
    bool skipping = false;
    for (; at && *at && (in_range || *at != ',') && length + 1 < sizeof root->name; at++) {
        if (*at == '[' || *at == ']') {
            in_range = *at == '[';
            skipping = false;
        } else if (in_range && (*at == '-' || *at == ',')) {
            skipping = true;
        } else if (!skipping) {
            root->name[length++] = *at;
        }
    }
}

/* Version 4 gives mpirun's addresses, as "JOB.0;tcp://10.0.0.1,172.17.0.1:PORT". */
static void read_contact(struct sley_root *root, const char *contact)
{
    const char *at = strstr(contact, "tcp://");
    if (!at)
        return;
    at += strlen("tcp://");
    for (int count = 0; count < SLEY_ROOT_IPS; at++) {
        char literal[sizeof "255.255.255.255"];
        size_t length = strspn(at, "0123456789.");
        snprintf(literal, sizeof literal, "%.*s", (int)length, at);
        const char *trouble = NULL;
        if (length > 0 && sley_ip_resolve(&root->ips[count], 1, literal, &trouble) == 1 &&
            count++ == 0)
            snprintf(root->name, sizeof root->name, "%s", literal);
        at += length;
        if (*at != ',')
            return;
    }
}

/* Version 5 names the job "prterun-HOST-PID@1". */
static void read_namespace(struct sley_root *root, const char *name)
{
    const char *first = strchr(name, '-');
    const char *last = strrchr(name, '-');
    if (strncmp(name, "prte", strlen("prte")) == 0 && first != last)
        snprintf(root->name, sizeof root->name, "%.*s", (int)(last - first - 1), first + 1);
}

void sley_origin_of_open_mpi(struct sley_root *root)
{
    const char *contact = getenv("OMPI_MCA_orte_hnp_uri");
    const char *name = getenv("PMIX_NAMESPACE");
    if (contact)
        read_contact(root, contact);
    else if (name)
        read_namespace(root, name);
}

/* MPICH's launcher made the socket PMI_FD, which finds it even past a wrapper script. */
pid_t sley_origin_pid(void)
{
    const char *text = getenv("PMI_FD");
    int64_t fd = -1;
    struct ucred maker = {0};
    if (text && sley_parse_integer(text, 0, INT32_MAX, &fd))
        getsockopt((int)fd, SOL_SOCKET, SO_PEERCRED, &maker, &(socklen_t){sizeof maker});
    return maker.pid > 0 ? maker.pid : getppid();
}

/* On each host a proxy starts the ranks, and its command line says where it reports. */
void sley_origin_hydra(char *text, size_t size)
{
    *text = '\0';
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/cmdline", (int)sley_origin_pid());
    FILE *file = getenv("PMI_FD") ? fopen(path, "re") : NULL;
    if (!file)
        return;
    char *word = NULL;
    size_t capacity = 0;
    for (bool next = false; !*text && getdelim(&word, &capacity, '\0', file) > 0;) {
        if (next)
            snprintf(text, size, "%s", word);
        next = strcmp(word, "--control-port") == 0;
    }
    free(word);
    fclose(file);
}

void sley_origin_of_pmi(struct sley_root *root)
{
    sley_origin_hydra(root->name, sizeof root->name);
    char *colon = strrchr(root->name, ':');
    if (colon)
        *colon = '\0';
    if (!*root->name)
        sley_origin_of_srun(root);
}

static bool is_own(struct sley_ip ip)
{
    struct sockaddr_storage address;
    socklen_t length = sley_ip_to(&address, ip, 0);
    int fd = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool bound = bind(fd, (struct sockaddr *)&address, length) == 0;
    close(fd);
    return bound;
}

bool sley_origin_is_here(const struct sley_root *root)
{
    char own[sizeof root->name] = "";
    gethostname(own, sizeof own - 1);
    size_t length = strcspn(own, ".");
    if (strcspn(root->name, ".") == length && strncmp(root->name, own, length) == 0)
        return true;
    struct sley_root resolved = *root;
    const char *trouble = NULL;
    if (!resolved.ips[0].version)
        sley_ip_resolve(resolved.ips, SLEY_ROOT_IPS, root->name, &trouble);
    for (int i = 0; i < SLEY_ROOT_IPS && resolved.ips[i].version; i++) {
        if (is_own(resolved.ips[i]))
            return true;
    }
    return false;
}

#include "worker.h"

#include "../clock.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_TASKS 256
#define HUGE_PAGE ((size_t)2 << 20)

/* A rank may be a thread. */
static _Thread_local struct task *tasks[MAX_TASKS];
static _Thread_local int own_rank;

int worker_rank(void)
{
    return own_rank;
}

void worker_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "rank %d: ", own_rank);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    exit(EXIT_FAILURE);
}

const char *next_word(char ***words)
{
    if (!**words)
        worker_fail("the command has too few words");
    return *(*words)++;
}

int64_t next_number(char ***words)
{
    const char *word = next_word(words);
    char *end;
    int64_t number = strtoll(word, &end, 10);
    if (*end || number < 0)
        worker_fail("'%s' is not a count", word);
    return number;
}

void *worker_alloc(size_t bytes)
{
    size_t unit = bytes >= HUGE_PAGE ? HUGE_PAGE : 64;
    size_t rounded = (bytes / unit + 1) * unit;
    void *memory = aligned_alloc(unit, rounded);
    if (!memory)
        worker_fail("cannot allocate %zu bytes", bytes);
    if (unit == HUGE_PAGE)
        madvise(memory, rounded, MADV_HUGEPAGE);
    return memset(memory, 0, bytes);
}

static double time_calls(struct task *task, int64_t calls, void (*barrier)(void))
{
    int64_t batch = task->rewrite ? 1 : calls;
    double seconds = 0;
    for (int64_t done = 0; done < calls; done += batch) {
        if (task->rewrite) {
            barrier(); /* or it would take a shared core from a rank that is still in its call */
            task->rewrite(task);
        }
        barrier();
        double start = now_seconds();
        for (int64_t i = 0; i < batch; i++)
            task->run(task);
        seconds += now_seconds() - start;
    }
    return seconds;
}

static void time_task(int driver, struct task *task, char **words, void (*barrier)(void))
{
    int64_t warmups = next_number(&words);
    int64_t calls = next_number(&words);
    time_calls(task, warmups, barrier);
    dprintf(driver, "%.9g\n", time_calls(task, calls, barrier) / (double)calls);
}

static void run_late(int driver, struct task *task, char **words)
{
    int64_t late_rank = next_number(&words);
    int64_t delay_us = next_number(&words);
    if (late_rank == own_rank)
        usleep((useconds_t)delay_us);
    double start = now_seconds();
    task->run(task);
    dprintf(driver, "%.9f %.9f\n", start, now_seconds());
}

static void send_values(int driver, const struct task *task, char **words)
{
    while (*words)
        dprintf(driver, "%.17g ", task->value(task, (size_t)next_number(&words)));
    dprintf(driver, "\n");
}

static void drop(struct task **slot)
{
    if (*slot && (*slot)->destroy)
        (*slot)->destroy(*slot);
    free(*slot);
    *slot = NULL;
}

static void obey(int driver, char **words, void (*barrier)(void))
{
    const char *command = next_word(&words);
    int64_t id = next_number(&words);
    if (id >= MAX_TASKS)
        worker_fail("a worker holds at most %d tasks", MAX_TASKS);
    struct task **slot = &tasks[id];
    if (strcmp(command, "prepare") == 0) {
        *slot = task_prepare(words);
        dprintf(driver, "%s %s\n", *slot ? "ready" : "unsupported", *slot ? (*slot)->note : "");
    } else if (strcmp(command, "drop") == 0) {
        drop(slot);
        dprintf(driver, "dropped\n");
    } else if (*slot && strcmp(command, "time") == 0) {
        time_task(driver, *slot, words, barrier);
    } else if (*slot && strcmp(command, "late") == 0) {
        run_late(driver, *slot, words);
    } else if (*slot && (*slot)->value && strcmp(command, "values") == 0) {
        send_values(driver, *slot, words);
    } else {
        worker_fail("cannot do '%s' with task %d", command, (int)id);
    }
}

static int connect_to_driver(void)
{
    const char *path = getenv("BENCH_SOCKET");
    if (!path)
        worker_fail("BENCH_SOCKET is not set: this program is started by bench/run");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int driver = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (driver < 0 || connect(driver, (struct sockaddr *)&address, sizeof address) != 0)
        worker_fail("cannot connect to %s: %s", path, strerror(errno));
    return driver;
}

void worker_serve(int rank, void (*barrier)(void))
{
    own_rank = rank;
    int driver = connect_to_driver();
    FILE *commands = fdopen(driver, "r");
    if (!commands)
        worker_fail("cannot read the driver's socket: %s", strerror(errno));
    dprintf(driver, "%d %d\n", rank, (int)getpid());

    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, commands) > 0) {
        char **words = worker_alloc((strlen(line) + 1) * sizeof *words);
        char *rest = line;
        for (char **word = words; (*word = strtok_r(rest, " \n", &rest)); word++)
            continue;
        obey(driver, words, barrier);
        free(words);
    }
    for (int id = 0; id < MAX_TASKS; id++)
        drop(&tasks[id]);
    free(line);
    fclose(commands);
}

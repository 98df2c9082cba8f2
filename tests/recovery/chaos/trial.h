/* One trial of the chaos test: a job whose ranks work, shrink, work, grow, work and shrink, and one
 * or two faults. The plan follows from a seed; only the exact moments do not. */
#ifndef CHAOS_TRIAL_H
#define CHAOS_TRIAL_H

#include "support/ranks.h"

#include <stdatomic.h>

#define MAX_FIRST_RANKS 7
#define MAX_PROCESSES (MAX_FIRST_RANKS + 1) /* the last is the newcomer */
#define MAX_FAULTS 2
#define MAX_SUCCESSIONS 16

/* A stint of work has one operation, and then another twice: the first run tells a victim how long
 * the second will take. */
#define STINT 3

enum step {
    STEP_INIT,
    STEP_FIRST_WORK,
    STEP_SHRINK = STEP_FIRST_WORK + STINT,
    STEP_SECOND_WORK,
    STEP_GROW = STEP_SECOND_WORK + STINT,
    STEP_THIRD_WORK,
    STEP_LAST_SHRINK = STEP_THIRD_WORK + STINT,
    STEP_COUNT
};

enum fault_kind {
    FAULT_KILL,
    FAULT_STOP,  /* until the others have gone on without it */
    FAULT_NAP,   /* stopped until about their deadline */
    FAULT_DELAY, /* stopped briefly, which must do no harm */
    FAULT_KINDS
};

struct fault {
    enum fault_kind kind;
    int process;
    enum step step;
    double moment;      /* from 0 to 1 */
    double length;      /* seconds, of a nap or a delay */
    atomic_bool armed;  /* its step has begun */
    atomic_bool missed; /* the step ended first, and it struck only then */
};

/* It lies in shared memory. */
struct trial {
    uint64_t seed;
    int size;
    double timeout; /* seconds; short only where a fault must be found by it */
    bool hasty;     /* so a slow machine may have a healthy rank blamed */
    sley_unique_id first_id, grow_id;
    uint64_t work[STEP_COUNT]; /* the seed of each step's operation */
    int fault_count;
    struct fault faults[MAX_FAULTS];

    atomic_int pids[MAX_PROCESSES], steps[MAX_PROCESSES];
    atomic_bool gave_up[MAX_PROCESSES];
    atomic_int shrinks;       /* calls that have returned */
    atomic_int grown_size;    /* 0 until the newcomer is called for, or is sent home with -1 */
    atomic_bool blamed_wrong; /* in a hasty trial */
    struct succession {
        _Atomic uint64_t parent, child; /* hashes */
    } successions[MAX_SUCCESSIONS];
};

/* The life of one process. It ends with status 1 if a check fails. */
void be_rank(struct trial *trial, int process);

#endif

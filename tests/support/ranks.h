/* Run a function on several ranks, as threads or as real processes. */
#ifndef TEST_RANKS_H
#define TEST_RANKS_H

#include <sley/sley.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

/* cmocka's assertions jump, so they serve only a test's own thread. Ranks use these, which print
 * the place and the last error, and end the process. */
#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
#define CHECK_OK(call) CHECK((call) == SLEY_OK)
/* The call fails with `status`, and its message contains `text`. */
#define CHECK_FAILS(call, status, text) CHECK((call) == (status) && error_has(text))

_Noreturn void check_failed(const char *file, int line, const char *condition);
bool error_has(const char *text);

/* Whether the last error blames just the `count` ranks given, in ascending order. */
bool error_blames(int count, ...);

typedef void rank_fn(sley_comm *comm, void *arg);
typedef void process_fn(int rank, void *arg);

/* Each of these makes a communicator, runs `fn` on every rank, and destroys it. `options` may be
 * null. A rank process may kill itself with SIGKILL, or stop itself: one still stopped when the
 * others have ended is killed. Any other bad end fails the test. */
void run_threads(int size, const sley_comm_options *options, rank_fn *fn, void *arg);
void run_processes(int size, const sley_comm_options *options, rank_fn *fn, void *arg);

/* The same processes, with no communicator made for them. */
void fork_ranks(int size, process_fn *fn, void *arg);

/* Zeroed memory that later rank processes share with the test. It lasts as long as the process. */
void *shared_zeroes(size_t bytes);

/* After this, the process can read the memory only of those that have stayed `readable`. */
void drop_privileges(bool readable);

double now_seconds(void);
void sleep_seconds(double seconds);

/* Poll for `condition`, for up to two minutes. */
#define AWAIT(condition)                                                                           \
    for (double limit_ = now_seconds() + 120; !(condition); sleep_seconds(0.001))                  \
    CHECK(now_seconds() < limit_)

/* A barrier outside Sley, for all the ranks of one of the runs above. It goes before a fault, which
 * would otherwise also end the call that a slow rank has yet to leave. */
void line_up(void);

#endif

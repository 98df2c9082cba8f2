/* Messages, views and the one wait. */
#include "base/error.h"
#include "base/tensor.h"
#include "base/wait.h"
#include "support/ranks.h"
#include "support/values.h"

#include <pthread.h>
#include <string.h>

static void ranks_are_listed_in_words(void **state)
{
    (void)state;
    struct sley_rankset set = {0};
    char text[64] = "";
    sley_rankset_add(&set, 1023);
    sley_append_ranks(text, sizeof text, &set);
    assert_string_equal(text, "rank 1023");
    for (int rank = 0; rank < 200; rank++) {
        if (rank < 3 || rank >= 60)
            sley_rankset_add(&set, rank);
    }
    *text = '\0';
    sley_append_ranks(text, sizeof text, &set);
    assert_string_equal(text, "ranks 0, 1, 2, 60-199, 1023");
    *text = '\0';
    sley_append_ranks(text, 9, &set);
    assert_string_equal(text, "ranks 0,");
}

static void an_error_may_quote_the_last(void **state)
{
    (void)state;
    sley_fail(SLEY_EINVAL, "inner %d", 1);
    assert_int_equal(sley_fail(SLEY_ENOMEM, "outer: %s", sley_last_error()), SLEY_ENOMEM);
    assert_string_equal(sley_last_error(), "outer: inner 1");
}

/* Against marking every element that a random view touches. */
static void spans_and_overlaps_are_sound(void **state)
{
    (void)state;
    uint64_t random = 1;
    int accepted = 0;
    for (int i = 0; i < 3000; i++) {
        char marks[256] = {0};
        sley_tensor view = {.data = marks + 128, .dtype = SLEY_U8, .ndim = 3};
        for (int d = 0; d < 3; d++) {
            view.shape[d] = random_between(&random, 1, 3);
            view.stride[d] = random_between(&random, -12, 12);
        }
        bool twice = false;
        for (int64_t e = 0; e < sley_tensor_count(&view, 3); e++) {
            char *element = view.data;
            for (int64_t d = 0, rest = e; d < 3; rest /= view.shape[d++])
                element += rest % view.shape[d] * view.stride[d];
            twice = twice || *element;
            *element = 1;
        }
        struct sley_span span = sley_tensor_span(&view);
        assert_true(span.low == (uintptr_t)memchr(marks, 1, sizeof marks));
        assert_true(span.high == (uintptr_t)memrchr(marks, 1, sizeof marks) + 1);
        assert_false(twice && sley_tensor_distinct(&view));
        accepted += sley_tensor_distinct(&view);
    }
    assert_true(accepted > 1000);
}

struct rally {
    _Atomic uint64_t strokes;
    struct sley_bell bell;
};

#define STROKES 4000

static void play(struct rally *rally, uint64_t first)
{
    for (uint64_t stroke = first; stroke < STROKES; stroke += 2) {
        sley_wait_counter(&rally->strokes, stroke, &rally->bell, SLEY_WAIT_SLEEP);
        atomic_fetch_add(&rally->strokes, 1);
        sley_bell_ring(&rally->bell);
    }
}

static void *opponent(void *rally)
{
    play(rally, 1);
    return NULL;
}

/* These sleepers never wake unasked, so one lost ring would hang the test. */
static void no_wake_up_is_lost(void **state)
{
    (void)state;
    struct rally rally = {0};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, opponent, &rally), 0);
    play(&rally, 0);
    pthread_join(thread, NULL);
    assert_int_equal(rally.strokes, STROKES);
    assert_int_equal(rally.bell.sleepers, 0);
}

static bool never(void *arg)
{
    (void)arg;
    return false;
}

static void a_deadline_is_never_early(void **state)
{
    (void)state;
    for (enum sley_patience patience = SLEY_WAIT_SPIN; patience <= SLEY_WAIT_SLEEP; patience++) {
        double start = now_seconds();
        struct sley_wait wait = {.ready = never, .patience = patience, .timeout_us = 20000};
        assert_int_equal(sley_wait(&wait), SLEY_ETIMEDOUT);
        assert_true(now_seconds() - start >= 0.02);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_are_listed_in_words),
        cmocka_unit_test(an_error_may_quote_the_last),
        cmocka_unit_test(spans_and_overlaps_are_sound),
        cmocka_unit_test(no_wake_up_is_lost),
        cmocka_unit_test(a_deadline_is_never_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

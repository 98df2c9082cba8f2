/* The choice of a kernel family, with SLEY_KERNEL unset or naming each in turn. An argument
 * says what the choice must be on this CPU: a family, or "none". */
#include <sley/info.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const char *foretold;

static void test_portable_comes_first_and_always_runs(void **state)
{
    (void)state;
    bool runnable = false;
    assert_string_equal(sley_kernel_at(0, &runnable), "portable");
    assert_true(runnable);
    assert_null(sley_kernel_at(-1, NULL));
    assert_null(sley_kernel_at(100, &runnable));
    assert_int_equal(sley_kernel_name(NULL), SLEY_EINVAL);
}

static void test_the_setting_is_met_or_refused(void **state)
{
    (void)state;
    const char *wanted = sley_setting_find("SLEY_KERNEL")->value;
    const char *expected = NULL;
    const char *name = NULL;
    bool runnable = false;
    for (int i = 0; (name = sley_kernel_at(i, &runnable)); i++)
        if (runnable && (strcmp(wanted, "auto") == 0 || strcmp(wanted, name) == 0))
            expected = name;
    if (foretold)
        assert_string_equal(expected ? expected : "none", foretold);

    if (expected) {
        assert_int_equal(sley_kernel_name(&name), SLEY_OK);
        assert_string_equal(name, expected);
    } else {
        assert_int_equal(sley_kernel_name(&name), SLEY_EUNSUPPORTED);
        assert_non_null(strstr(sley_last_error(), "SLEY_KERNEL"));
        assert_non_null(strstr(sley_last_error(), wanted));
    }
}

int main(int argc, char **argv)
{
    foretold = argc > 1 ? argv[1] : NULL;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_portable_comes_first_and_always_runs),
        cmocka_unit_test(test_the_setting_is_met_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

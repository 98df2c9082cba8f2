/* All that the shared test support needs of cmocka, so that these tests build on a GPU's machine
 * without it. */
#ifndef BARE_CMOCKA_H
#define BARE_CMOCKA_H

#define assert_true(condition) CHECK(condition)

#endif

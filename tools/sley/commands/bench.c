/* sley bench. A benchmark is a file in bench/ and a row here. */
#include "cli.h"

extern const struct command gmm_benchmark;

static const struct command *const benchmarks[] = {
    &gmm_benchmark,
    NULL,
};

static int bench_main(char **words)
{
    return cli_dispatch(benchmarks, words);
}

const struct command bench_command = {"bench", "Time an operation", bench_main};

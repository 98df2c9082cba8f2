/* sley demo: the down projection of a seeded mixture-of-experts layer. */
#include "cli.h"
#include "layer/layer.h"
#include "layer/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    SEED = 2,
    TOKENS = 256,
    EXPERTS = 16,
    TOP_K = 2,
    EXPERT_WIDTH = 1024, /* K */
    MODEL_WIDTH = 2048   /* N */
};

/* Send each token to the experts that score highest. As in a trained router, some are favoured. */
static void route(int64_t rows[EXPERTS], uint64_t *state)
{
    float favour[EXPERTS];
    for (int e = 0; e < EXPERTS; e++)
        favour[e] = random_normal(state) / 2;
    for (int token = 0; token < TOKENS; token++) {
        float scores[EXPERTS];
        for (int e = 0; e < EXPERTS; e++)
            scores[e] = favour[e] + random_normal(state);
        for (int pick = 0; pick < TOP_K; pick++) {
            int best = 0;
            for (int e = 1; e < EXPERTS; e++)
                best = scores[e] > scores[best] ? e : best;
            rows[best]++;
            scores[best] = -INFINITY;
        }
    }
}

static sley_status make_layer(struct layer *layer, struct pool *pool, sley_dtype dtype)
{
    uint64_t state = SEED;
    *layer = (struct layer){.groups = EXPERTS};
    route(layer->rows, &state);
    void *x = random_values(pool, &state, dtype, TOKENS * TOP_K * EXPERT_WIDTH, 1);
    layer->x = sley_matrix(x, dtype, TOKENS * TOP_K, EXPERT_WIDTH);
    layer->weights = pool_alloc(pool, EXPERTS, sizeof *layer->weights);
    if (!x || !layer->weights)
        return SLEY_ENOMEM;
    for (int e = 0; e < EXPERTS; e++) {
        void *weight =
            random_values(pool, &state, dtype, EXPERT_WIDTH * MODEL_WIDTH, 1 / sqrtf(EXPERT_WIDTH));
        if (!weight)
            return SLEY_ENOMEM;
        layer->weights[e] = sley_matrix(weight, dtype, EXPERT_WIDTH, MODEL_WIDTH);
    }
    return SLEY_OK;
}

static void introduce(const struct layer *layer)
{
    printf("A mixture-of-experts layer: %d tokens, each routed to %d of %d experts.\n"
           "The experts' down projection runs as one grouped matmul, fused with its allreduce.\n\n"
           "rows  ",
           TOKENS, TOP_K, EXPERTS);
    for (int e = 0; e < EXPERTS; e++)
        printf(" %" PRId64, layer->rows[e]);
    printf("\n");
}

static int demo_main(char **words)
{
    struct layer_options options = {
        {.ranks = 2, .grace_seconds = LAUNCH_GRACE_SECONDS}, .seconds = 0.5, .check = true};
    int dtype = 0;
    const struct flag flags[] = {
        cli_ranks_flag(&options.launch.ranks, "Number of ranks, over which K is split (default 2)"),
        cli_dtype_flag(&dtype, "The type of the layer (default bf16)"),
        cli_no_bind_flag(&options.launch.no_bind),
        {0},
    };
    const struct syntax syntax = {
        "[FLAGS]",
        "Run a seeded mixture-of-experts layer; print its speed and its error against fp64.",
        .flags = flags};
    cli_parse(&syntax, words);
    launch_join(&options.launch);
    bool reports = launch_reports(&options.launch);

    struct pool pool = {0};
    struct layer layer;
    struct layer_result result;
    int status = cli_exit_status(make_layer(&layer, &pool, cli_dtype(dtype, SLEY_BF16)));
    if (status == EXIT_SUCCESS && reports)
        introduce(&layer);
    if (status == EXIT_SUCCESS)
        status = layer_run(&result, &pool, &layer, &options);
    if (status == EXIT_SUCCESS && reports)
        status = cli_exit_status(layer_report(stdout, &layer, &result));
    pool_release(&pool);
    return status;
}

const struct command demo_command = {"demo", "Run a seeded mixture-of-experts layer", demo_main};

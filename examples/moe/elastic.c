/* A mixture-of-experts layer on 8 ranks that loses 4 of them and goes on with the rest.
 *
 * Each step is dispatch, barrier, gated experts, combine. The program is its own launcher, and
 * ranks 2 to 5 are killed between their dispatch and their barrier. The others shrink, deal out
 * again the experts that an elasticInfo table leaves, and repeat the step. Every result is checked.
 *
 *     $ cc elastic.c $(pkg-config --cflags --libs sley) -lm -o elastic && ./elastic */
#include "../check.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 8
#define SURVIVORS 4
#define EXPERTS_A_RANK 2
#define TOKENS 6 /* on each rank */
#define TOP_K 2
#define HIDDEN 32
#define INNER 16
#define MOST_ROWS (RANKS * TOKENS * TOP_K)
#define STEPS 6
#define FATAL_STEP 3

struct layer {
    sley_comm *comm;
    int experts;
    sley_moe_route *route;
    sley_gmm_plan *gated, *down;
    float gate_and_up[EXPERTS_A_RANK][HIDDEN][2 * INNER];
    float down_weights[EXPERTS_A_RANK][INNER][HIDDEN];
};

struct batch {
    float x[TOKENS][HIDDEN], y[TOKENS][HIDDEN];
    int32_t ids[TOKENS][TOP_K];
    float weights[TOKENS][TOP_K];
};

/* Stands in for a checkpoint, from which any rank can load any expert. */
static float parameter(int expert, int row, int column)
{
    return sinf((float)(expert * 131 + row * 17 + column * 7)) / 4;
}

static sley_gmm_plan *plan_experts(sley_comm *comm, float *weights, int k, int n,
                                   sley_activation activation)
{
    sley_tensor views[EXPERTS_A_RANK];
    for (int slot = 0; slot < EXPERTS_A_RANK; slot++)
        views[slot] = sley_matrix(weights + slot * k * n, SLEY_F32, k, n);
    sley_gmm_desc desc = {.size = sizeof desc,
                          .groups = EXPERTS_A_RANK,
                          .weight = views,
                          .collective = SLEY_GMM_LOCAL,
                          .activation = activation};
    sley_gmm_plan *plan = NULL;
    check(sley_gmm_plan_create(&plan, comm, &desc));
    return plan;
}

static void load_experts(struct layer *layer, const sley_moe *moe)
{
    int experts[EXPERTS_A_RANK];
    sley_moe_local_experts(moe, experts, EXPERTS_A_RANK, sley_comm_rank(layer->comm));
    for (int slot = 0; slot < EXPERTS_A_RANK; slot++) {
        for (int h = 0; h < HIDDEN; h++) {
            for (int i = 0; i < 2 * INNER; i++)
                layer->gate_and_up[slot][h][i] = parameter(experts[slot], h, i);
            for (int i = 0; i < INNER; i++)
                layer->down_weights[slot][i][h] = parameter(experts[slot], HIDDEN + i, h);
        }
    }
}

/* The table maps the first ranks to those of the communicator. Its count of experts is ours to set:
 * here the model loses experts with its ranks. Keeping them all would work too. */
static void open_layer(struct layer *layer)
{
    int32_t elastic_info[4 + 2 * RANKS];
    check(sley_comm_elastic_info(layer->comm, elastic_info, 4 + 2 * RANKS));
    layer->experts = elastic_info[3] = EXPERTS_A_RANK * elastic_info[1];
    sley_moe_desc desc = {.size = sizeof desc,
                          .experts = EXPERTS_A_RANK * RANKS,
                          .elastic_info = elastic_info,
                          .elastic_info_count = 4 + 2 * RANKS};
    sley_moe *moe = NULL;
    check(sley_moe_create(&moe, layer->comm, &desc));
    check(sley_moe_route_create(&layer->route, moe));
    load_experts(layer, moe);
    sley_moe_destroy(moe);
    layer->gated = plan_experts(layer->comm, (float *)layer->gate_and_up, HIDDEN, 2 * INNER,
                                SLEY_ACTIVATION_SWIGLU);
    layer->down = plan_experts(layer->comm, (float *)layer->down_weights, INNER, HIDDEN,
                               SLEY_ACTIVATION_NONE);
}

static void close_layer(struct layer *layer)
{
    sley_moe_route_destroy(layer->route);
    sley_gmm_plan_destroy(layer->gated);
    sley_gmm_plan_destroy(layer->down);
    sley_comm_destroy(layer->comm);
}

/* Stands in for the earlier layers and the router. */
static void make_batch(struct batch *batch, int seed, int experts)
{
    for (int token = 0; token < TOKENS; token++) {
        for (int h = 0; h < HIDDEN; h++)
            batch->x[token][h] = cosf((float)(seed * 29 + token * 11 + h));
        for (int k = 0; k < TOP_K; k++) {
            batch->ids[token][k] = (seed + token * token + 3 * k) % experts;
            batch->weights[token][k] = k == 0 ? 0.75F : 0.25F;
        }
    }
}

static void run_experts(sley_gmm_plan *plan, const sley_tensor *y, const sley_tensor *x,
                        const sley_tensor *counts)
{
    sley_gmm_args args = {
        .size = sizeof args, .y = y, .y_count = 1, .x = x, .x_count = 1, .rows = counts};
    check(sley_gmm_run(plan, &args, NULL));
}

static sley_status run_layer(const struct layer *layer, struct batch *batch, bool doomed)
{
    static float row_data[MOST_ROWS][HIDDEN];
    static float inner_data[MOST_ROWS][INNER];
    int32_t count_data[EXPERTS_A_RANK];
    sley_tensor x = sley_matrix(batch->x, SLEY_F32, TOKENS, HIDDEN);
    sley_tensor y = sley_matrix(batch->y, SLEY_F32, TOKENS, HIDDEN);
    sley_tensor ids = sley_matrix(batch->ids, SLEY_I32, TOKENS, TOP_K);
    sley_tensor weights = sley_matrix(batch->weights, SLEY_F32, TOKENS, TOP_K);
    sley_tensor rows = sley_matrix(row_data, SLEY_F32, MOST_ROWS, HIDDEN);
    sley_tensor inner = sley_matrix(inner_data, SLEY_F32, MOST_ROWS, INNER);
    sley_tensor counts = sley_vector(count_data, SLEY_I32, EXPERTS_A_RANK);

    sley_moe_dispatch_args dispatch = {
        .size = sizeof dispatch, .rows = &rows, .counts = &counts, .x = &x, .ids = &ids};
    sley_status st = sley_moe_dispatch(layer->route, &dispatch, NULL);
    if (doomed)
        raise(SIGKILL);
    if (st == SLEY_OK)
        st = sley_barrier(layer->comm, SLEY_TIMEOUT_DEFAULT, NULL);
    if (st != SLEY_OK)
        return st;
    run_experts(layer->gated, &inner, &rows, &counts);
    run_experts(layer->down, &rows, &inner, &counts);
    sley_moe_combine_args combine = {
        .size = sizeof combine, .y = &y, .rows = &rows, .weights = &weights};
    return sley_moe_combine(layer->route, &combine, NULL);
}

static void add_expert(double *y, const float *x, int expert, double weight)
{
    for (int i = 0; i < INNER; i++) {
        double gate = 0;
        double up = 0;
        for (int h = 0; h < HIDDEN; h++) {
            gate += (double)x[h] * parameter(expert, h, i);
            up += (double)x[h] * parameter(expert, h, INNER + i);
        }
        for (int h = 0; h < HIDDEN; h++)
            y[h] += weight * gate / (1 + exp(-gate)) * up * parameter(expert, HIDDEN + i, h);
    }
}

static void check_batch(const struct batch *batch)
{
    for (int token = 0; token < TOKENS; token++) {
        double y[HIDDEN] = {0};
        for (int k = 0; k < TOP_K; k++)
            add_expert(y, batch->x[token], batch->ids[token][k], batch->weights[token][k]);
        for (int h = 0; h < HIDDEN; h++) {
            if (!(fabs(batch->y[token][h] - y[h]) < 1e-4))
                check(sley_fail(SLEY_EINVAL, "token %d is wrong", token));
        }
    }
}

/* A call may fail on some ranks and succeed on others, so the survivors agree on the step. */
static int32_t recover(struct layer *layer, int32_t step)
{
    int32_t latest = 0;
    do {
        if (sley_comm_rank(layer->comm) == 0)
            printf("%s\n", sley_last_error());
        sley_comm *survivors = NULL;
        check(sley_comm_shrink(&survivors, layer->comm, NULL, NULL));
        close_layer(layer);
        layer->comm = survivors;
        open_layer(layer);
    } while (sley_allreduce(layer->comm, &latest, &step, 1, SLEY_I32, SLEY_MAX, NULL) != SLEY_OK);
    return latest;
}

static void be_rank(const sley_unique_id *id, int first_rank)
{
    static struct layer layer;
    check(sley_comm_init(&layer.comm, id, first_rank, RANKS, NULL));
    open_layer(&layer);
    bool mortal = first_rank >= 2 && first_rank < 2 + RANKS - SURVIVORS;
    for (int32_t step = 0; step < STEPS;) {
        struct batch batch;
        make_batch(&batch, step * RANKS + first_rank, layer.experts);
        if (run_layer(&layer, &batch, mortal && step == FATAL_STEP) != SLEY_OK) {
            step = recover(&layer, step);
            continue;
        }
        check_batch(&batch);
        if (first_rank == 0)
            printf("step %d is right, on %d ranks with %d experts\n", (int)step,
                   sley_comm_size(layer.comm), layer.experts);
        step++;
    }
    close_layer(&layer);
    exit(EXIT_SUCCESS);
}

int main(void)
{
    sley_unique_id id;
    check(sley_unique_id_create(&id));
    for (int rank = 0; rank < RANKS; rank++) {
        pid_t pid = fork();
        if (pid < 0)
            check(sley_fail(SLEY_ESYSTEM, "cannot start rank %d", rank));
        if (pid == 0)
            be_rank(&id, rank);
    }
    int finished = 0;
    for (int status = 0; wait(&status) > 0;)
        finished += status == 0;
    printf("%d ranks finished\n", finished);
    return finished == SURVIVORS ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Dispatch, a grouped matmul and combine. Expert e just multiplies a token by e.
 *
 *     $ cc layer.c $(pkg-config --cflags --libs sley) -o layer
 *     $ sley run -n 2 ./layer */
#include "../check.h"

enum {
    EXPERTS = 4,
    TOKENS = 3, /* on each rank */
    TOP_K = 2,
    MOST_ROWS = 64
};

static sley_gmm_plan *plan_experts(sley_comm *comm, const sley_moe *moe, int *count)
{
    static float factors[EXPERTS];
    int experts[EXPERTS];
    sley_tensor views[EXPERTS];
    *count = sley_moe_local_experts(moe, experts, EXPERTS, sley_comm_rank(comm));
    for (int slot = 0; slot < *count; slot++) {
        factors[slot] = (float)experts[slot];
        views[slot] = sley_matrix(&factors[slot], SLEY_F32, 1, 1);
    }
    sley_gmm_desc desc = {
        .size = sizeof desc, .groups = *count, .weight = views, .collective = SLEY_GMM_LOCAL};
    sley_gmm_plan *plan;
    check(sley_gmm_plan_create(&plan, comm, &desc));
    return plan;
}

int main(void)
{
    sley_comm *comm;
    check(sley_comm_init_env(&comm, NULL));

    sley_moe *moe;         /* which ranks hold which experts; layers may share it */
    sley_moe_route *route; /* where one batch went */
    sley_moe_desc desc = {.size = sizeof desc, .experts = EXPERTS};
    check(sley_moe_create(&moe, comm, &desc));
    check(sley_moe_route_create(&route, moe));
    int local_experts;
    sley_gmm_plan *experts = plan_experts(comm, moe, &local_experts);

    int32_t choices[TOKENS][TOP_K] = {{0, 2}, {3, 1}, {2, 3}};
    float shares[TOKENS][TOP_K] = {{0.5F, 0.5F}, {1, 0}, {0.25F, 0.75F}};
    float tokens[TOKENS] = {1, 10, 100};
    float sums[TOKENS] = {0};
    float row_data[2][MOST_ROWS];
    int32_t count_data[EXPERTS];
    sley_tensor x = sley_matrix(tokens, SLEY_F32, TOKENS, 1);
    sley_tensor y = sley_matrix(sums, SLEY_F32, TOKENS, 1);
    sley_tensor ids = sley_matrix(choices, SLEY_I32, TOKENS, TOP_K);
    sley_tensor weights = sley_matrix(shares, SLEY_F32, TOKENS, TOP_K);
    sley_tensor in = sley_matrix(row_data[0], SLEY_F32, MOST_ROWS, 1);
    sley_tensor out = sley_matrix(row_data[1], SLEY_F32, MOST_ROWS, 1);
    sley_tensor counts = sley_vector(count_data, SLEY_I32, local_experts);

    sley_moe_dispatch_args there = {
        .size = sizeof there, .rows = &in, .counts = &counts, .x = &x, .ids = &ids};
    check(sley_moe_dispatch(route, &there, NULL));

    sley_gmm_args args = {
        .size = sizeof args, .y = &out, .y_count = 1, .x = &in, .x_count = 1, .rows = &counts};
    check(sley_gmm_run(experts, &args, NULL));

    sley_moe_combine_args back = {.size = sizeof back, .y = &y, .rows = &out, .weights = &weights};
    check(sley_moe_combine(route, &back, NULL));

    expect(sums[0] == 1 && sums[1] == 30 && sums[2] == 275);
    printf("rank %d: %g %g %g\n", sley_comm_rank(comm), sums[0], sums[1], sums[2]);
    sley_gmm_plan_destroy(experts);
    sley_moe_route_destroy(route);
    sley_moe_destroy(moe);
    sley_comm_destroy(comm);
    return 0;
}

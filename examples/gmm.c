/* Two experts' layer, with K split over the ranks of a launcher:
 *
 *     $ cc gmm.c $(pkg-config --cflags --libs sley) -o gmm && sley run -n 2 ./gmm */
#include <sley/sley.h>

#include <stdio.h>
#include <stdlib.h>

static void check(sley_status status)
{
    if (status != SLEY_OK) {
        fprintf(stderr, "%s\n", sley_last_error());
        exit(1);
    }
}

int main(void)
{
    sley_comm *comm;
    check(sley_comm_init_env(&comm, NULL));

    /* This rank's share of each expert's weights, [K,N] = [2,1], packed once. */
    float w[2][2] = {{1, 2}, {10, 20}};
    sley_tensor weight[2] = {sley_matrix(w[0], SLEY_F32, 2, 1), sley_matrix(w[1], SLEY_F32, 2, 1)};
    sley_weights *packed;
    check(sley_weights_pack(&packed, weight, 2, NULL));
    sley_gmm_desc desc = {.size = sizeof desc, .groups = 2, .packed = packed};
    sley_gmm_plan *plan;
    check(sley_gmm_plan_create(&plan, comm, &desc));

    /* One step: two tokens for the first expert, and one for the second. */
    float tokens[3][2] = {{1, 0}, {0, 1}, {1, 1}};
    float out[3] = {0};
    int64_t counts[2] = {2, 1};
    sley_tensor x = sley_matrix(tokens, SLEY_F32, 3, 2);
    sley_tensor y = sley_matrix(out, SLEY_F32, 3, 1);
    sley_tensor rows = sley_vector(counts, SLEY_I64, 2);
    sley_gmm_args args = {
        .size = sizeof args, .y = &y, .y_count = 1, .x = &x, .x_count = 1, .rows = &rows};
    check(sley_gmm_run(plan, &args, NULL));
    printf("rank %d: %g %g %g\n", sley_comm_rank(comm), out[0], out[1], out[2]);

    sley_gmm_plan_destroy(plan);
    sley_weights_destroy(packed);
    sley_comm_destroy(comm);
    return 0;
}

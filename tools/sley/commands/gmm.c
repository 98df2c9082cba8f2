/* sley gmm: run a checkpoint's layer. */
#include "cli.h"
#include "files/input.h"
#include "files/output.h"
#include "layer/assemble.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

struct request {
    struct layer_options options;
    const char *x, *weight, *bias, *out;
    struct ingredients given;
};

static void parse(struct request *request, char **words)
{
    const char *rows = NULL;
    int layout = LAYOUT_UNKNOWN;
    int dtype = 0;
    int format = 0;
    const char *block = NULL;
    const struct flag flags[] = {
        cli_ranks_flag(&request->options.launch.ranks, "Number of ranks, over which K is split"),
        {"--x", "FILE[:NAME]", "The input, [..., K]", .text = &request->x, .required = true},
        {"--weight", "FILE[:GLOB]", "A matrix for each group, or 3-D stacks of them",
         .text = &request->weight, .required = true},
        {"--bias", "FILE[:GLOB]", "A vector for each group, or stacks of them",
         .text = &request->bias},
        {"--rows", "3,0,5", "Each group's number of rows of x; needed for several groups",
         .text = &rows},
        {"--layout", "kn|nk", "Whether a weight is [K, N] or [N, K]; needed if it is square",
         .choice = &layout},
        cli_dtype_flag(&dtype, "The type to compute and write in (default: the weights')"),
        packing_weights_flag(&format),
        packing_block_flag(&block),
        {"--check", NULL, "Compare with fp64, and fail past the error bound",
         .on = &request->options.check},
        {"-o, --output", "OUT", "The safetensors file that receives tensor y",
         .text = &request->out, .required = true},
        cli_no_bind_flag(&request->options.launch.no_bind),
        {0},
    };
    const struct syntax syntax = {
        "-n N --x FILE[:NAME] --weight FILE[:GLOB] [FLAGS] -o OUT.safetensors",
        "Compute y[g] = x[g] . weight[g] + bias[g] for each group g, with K split over N ranks.\n"
        "FILE is a .safetensors file, a sharded model's index or folder, or a .npy file.\n"
        "The tensors that match GLOB are the groups, in natural order: 2 comes before 10.",
        .flags = flags};
    cli_parse(&syntax, words);
    request->options.packing = packing_of(format, block);
    request->given.layout = (enum layout)layout;
    request->given.dtype = cli_dtype(dtype, SLEY_DTYPE_NONE);
    request->given.row_counts = rows ? cli_rows(rows, request->given.rows) : 0;
}

static sley_status load(struct layer *layer, struct pool *pool, struct request *request)
{
    struct inputs inputs = {.pool = pool};
    struct ingredients *given = &request->given;
    sley_status st = inputs_select(&inputs, &given->x, request->x);
    if (st == SLEY_OK)
        st = inputs_select(&inputs, &given->weights, request->weight);
    if (st == SLEY_OK && request->bias)
        st = inputs_select(&inputs, &given->biases, request->bias);
    if (st == SLEY_OK)
        st = layer_assemble(layer, pool, given);
    if (st != SLEY_OK)
        return st;
    int64_t elements = times(layer->x.shape[0], layer->weights[0].shape[1]);
    return output_check(request->out, times(elements, (int64_t)sley_dtype_size(layer->x.dtype)),
                        &inputs);
}

static void warn_of_overflow(const sley_tensor *y)
{
    int64_t count = 0;
    for (int64_t i = 0; i < y->shape[0] && y->shape[1] > 0; i++) {
        for (int64_t j = 0; j < y->shape[1]; j++)
            count += !isfinite(reference_element(y, i, j));
    }
    if (count > 0)
        cli_say("warning: y has %" PRId64 " infinite or NaN value%s%s", count, plural(count),
                y->dtype == SLEY_F16 ? "; fp16 ends at 65504, so try --dtype fp32" : "");
}

static bool is_standard_output(const char *path)
{
    struct stat file;
    struct stat output;
    return stat(path, &file) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
           file.st_dev == output.st_dev && file.st_ino == output.st_ino && !S_ISCHR(file.st_mode);
}

/* Show what a glob picked, so that a wrong pick is seen. */
static void list_operand(FILE *report, const char *label, const struct arrays *arrays)
{
    if (arrays->count == 0)
        return;
    const struct array *first = arrays->items;
    cli_print(report, "%-6s %s %s %s%s%s", label, first->type, view_shape(&first->view).text,
              first->name, arrays->count > 1 ? " to " : "",
              arrays->count > 1 ? first[arrays->count - 1].name : "");
}

static sley_status deliver(const struct request *request, const struct layer *layer,
                           const struct layer_result *result)
{
    FILE *report = is_standard_output(request->out) ? stderr : stdout;
    list_operand(report, "x", &request->given.x);
    list_operand(report, "weight", &request->given.weights);
    list_operand(report, "bias", &request->given.biases);
    sley_status st = layer_report(report, layer, result);
    if (st != SLEY_OK)
        return st;
    /* y keeps the leading dimensions of x, as x @ w does in NumPy. */
    sley_tensor y = request->given.x.items->view;
    y.shape[y.ndim - 1] = result->y.shape[1];
    y = sley_tensor_dense(result->y.data, result->y.dtype, y.ndim, y.shape);
    st = output_write(request->out, "y", &y);
    if (st != SLEY_OK)
        return st;
    cli_print(report, "wrote  y %s to %s", view_shape(&y).text, request->out);
    warn_of_overflow(&result->y);
    return SLEY_OK;
}

static int gmm_main(char **words)
{
    struct request request = {.options = {{.grace_seconds = LAUNCH_GRACE_SECONDS}, .seconds = 0.1}};
    parse(&request, words);
    struct pool pool = {0};
    struct layer layer;
    struct layer_result result;
    int status = cli_exit_status(load(&layer, &pool, &request));
    if (status == EXIT_SUCCESS)
        status = layer_run(&result, &pool, &layer, &request.options);
    if (status == EXIT_SUCCESS)
        status = cli_exit_status(deliver(&request, &layer, &result));
    pool_release(&pool);
    return status;
}

const struct command gmm_command = {"gmm", "Run a checkpoint's layer, with K split over ranks",
                                    gmm_main};

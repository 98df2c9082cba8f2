/* sley bench moe: dispatch and combine beside a plain copy of the same bytes. */
#include "bench/moe_trial.h"
#include "bench/results.h"
#include "cli.h"
#include "launch/launch.h"
#include "util.h"

#include <inttypes.h>

#define MAX_TOKENS (1 << 24)
#define MAX_HIDDEN (1 << 24)

/* In the order of the choices of --routing. */
enum {
    UNIFORM = 1,
    SKEWED
};

static const int64_t usual_tokens[] = {8, 128, 4096};

struct request {
    struct moe_trial trials[2 * COUNT(usual_tokens)];
    size_t count;
    bool json;
};

static const char *routing_of(const struct moe_trial *trial)
{
    return trial->skewed ? "skewed" : "uniform";
}

static double microseconds(const struct moe_trial *trial, enum moe_form form)
{
    return 1e3 * trial->timing.median_ms[form];
}

static json_t *as_json(const struct moe_trial *trial, const sley_comm *comm)
{
    return json_pack("{sI ss sI sI sI ss sb si si sI si sf sf sf sf}", "tokens",
                     (json_int_t)trial->tokens, "routing", routing_of(trial), "hidden",
                     (json_int_t)trial->hidden, "experts", (json_int_t)trial->experts, "top_k",
                     (json_int_t)trial->top_k, "dtype", sley_dtype_name(trial->dtype), "int8",
                     trial->int8, "ranks", sley_comm_size(comm), "threads", sley_comm_threads(comm),
                     "most_rows", (json_int_t)trial->most_rows, "rounds", trial->timing.rounds,
                     "us", microseconds(trial, MOE_BOTH), "dispatch_us",
                     microseconds(trial, MOE_DISPATCH), "combine_us",
                     microseconds(trial, MOE_COMBINE), "copy_us", microseconds(trial, MOE_COPY));
}

static void print_heading(const struct moe_trial *trial, const sley_comm *comm)
{
    results_print_ranks(comm);
    printf(", top %" PRId64 " of %" PRId64 " experts, rows of %" PRId64
           " x %s%s; medians of the slowest rank\n\n",
           trial->top_k, trial->experts, trial->hidden, sley_dtype_name(trial->dtype),
           trial->int8 ? " sent as int8" : "");
    printf("%8s %-8s %9s %11s %11s %11s %11s %8s\n", "tokens", "routing", "most_rows", "us",
           "dispatch_us", "combine_us", "copy_us", "us/copy");
}

static void print_row(const struct moe_trial *trial)
{
    double both = microseconds(trial, MOE_BOTH);
    double copy = microseconds(trial, MOE_COPY);
    printf("%8" PRId64 " %-8s %9" PRId64 " %11.1f %11.1f %11.1f %11.1f %8.2f\n", trial->tokens,
           routing_of(trial), trial->most_rows, both, microseconds(trial, MOE_DISPATCH),
           microseconds(trial, MOE_COMBINE), copy, both / copy);
    fflush(stdout);
}

static sley_status run_trials(sley_comm *comm, void *context)
{
    struct request *request = context;
    struct results results = results_open(comm, request->json);
    if (results.table)
        print_heading(request->trials, comm);
    sley_status st = SLEY_OK;
    for (struct moe_trial *trial = request->trials;
         st == SLEY_OK && trial < request->trials + request->count; trial++) {
        st = moe_trial_run(trial, comm);
        if (st == SLEY_OK)
            st = results_add(&results, as_json(trial, comm));
        if (st == SLEY_OK && results.table)
            print_row(trial);
    }
    return results_close(&results, st);
}

static void list_trials(struct request *request, struct moe_trial trial, int routing)
{
    bool usual = trial.tokens == 0;
    for (size_t i = 0; i < (usual ? COUNT(usual_tokens) : 1); i++) {
        for (int each = UNIFORM; each <= SKEWED; each++) {
            trial.tokens = usual ? usual_tokens[i] : trial.tokens;
            trial.skewed = each == SKEWED;
            if (routing == 0 || routing == each)
                request->trials[request->count++] = trial;
        }
    }
}

static int moe_main(char **words)
{
    struct launch launch = {.ranks = 2, .grace_seconds = LAUNCH_GRACE_SECONDS};
    struct request request = {0};
    struct moe_trial trial = {.hidden = 7168, .experts = 256, .top_k = 8};
    int routing = 0;
    int dtype = 0;
    int64_t milliseconds = 1000;
    const struct flag flags[] = {
        cli_ranks_flag(&launch.ranks, "Number of ranks (default 2)"),
        {"--tokens", "N", "Tokens on each rank (default 8, 128 and 4096)", .number = &trial.tokens,
         .low = 1, .high = MAX_TOKENS},
        {"--routing", "uniform|skewed", "Skewed favours the first experts (default both)",
         .choice = &routing},
        {"--hidden", "N", "Elements in a token (default 7168)", .number = &trial.hidden, .low = 1,
         .high = MAX_HIDDEN},
        {"--experts", "N", "Experts on all ranks together (default 256)", .number = &trial.experts,
         .low = 1, .high = SLEY_MAX_EXPERTS},
        {"--top-k", "K", "Experts that a token chooses (default 8)", .number = &trial.top_k,
         .low = 1, .high = MOE_MAX_TOP_K},
        cli_dtype_flag(&dtype, "The type of the tokens (default bf16)"),
        {"--int8", NULL, "Dispatch tokens as int8, and scale them back", .on = &trial.int8},
        cli_time_flag(&milliseconds, "Milliseconds to spend timing each case (default 1000)"),
        {"--json", NULL, "Print a JSON list with an object for each case", .on = &request.json},
        cli_no_bind_flag(&launch.no_bind),
        {0},
    };
    const struct syntax syntax = {
        "[-n N] [--tokens N] [--routing uniform|skewed] [FLAGS]",
        "Time a mixture of experts' dispatch and combine, together and apart, beside a plain copy\n"
        "of the rows that each rank gets, there and back.",
        .flags = flags};
    cli_parse(&syntax, words);
    if (trial.top_k > trial.experts)
        cli_misuse("--top-k is %" PRId64 ", but there are only %" PRId64 " experts", trial.top_k,
                   trial.experts);
    trial.dtype = cli_dtype(dtype, SLEY_BF16);
    trial.seconds = (double)milliseconds / 1e3;
    list_trials(&request, trial, routing);
    launch_join(&launch);
    return launch_communicator(&launch, run_trials, &request);
}

const struct command moe_benchmark = {"moe", "Dispatch and combine for a mixture of experts",
                                      moe_main};

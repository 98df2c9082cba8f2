#include "kernel/onednn/onednn.h"

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/settings.h"
#include "kernel/onednn/tile.h"
#include "kernel/onednn/trial.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* With fewer rows, reading the weights takes longer than Sley's kernels need to use them. With a
 * shorter K, a block is too small to repay its copies and its call. */
#define MIN_ROWS 16
#define MIN_DEPTH 128

/* In the order of SLEY_ONEDNN's choices. */
enum mode {
    AUTO,
    ON,
    OFF
};

static const sley_dtype dtypes[] = {SLEY_F32, SLEY_BF16, SLEY_F16};

struct choice {
    struct sley_dnnl dnnl;
    /* For each of `dtypes`, the type in which it is handed over, or SLEY_DTYPE_NONE. */
    sley_dtype handed_as[SLEY_COUNT(dtypes)];
    bool used;
    char text[1024]; /* what it is used for, or why it is not */
};

static struct choice chosen;

static enum mode mode(void)
{
    return (enum mode)sley_setting_number(SLEY_SETTING_ONEDNN);
}

static bool cpu_has_amx(void)
{
#ifdef __x86_64__
    const unsigned amx_bf16 = 1U << 22;
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & amx_bf16);
#else
    return false;
#endif
}

static bool library_is_named(void)
{
    const sley_setting *library = sley_setting_at(SLEY_SETTING_ONEDNN_LIBRARY);
    return strcmp(library->value, library->default_value) != 0;
}

/* Loading takes time and memory, so it is spared where it cannot pay, unless the user has named a
 * library. */
static sley_status check_wanted(void)
{
    if (mode() == OFF)
        return sley_fail(SLEY_EUNSUPPORTED, "SLEY_ONEDNN is off");
    if (mode() == AUTO && strcmp(sley_setting_text(SLEY_SETTING_KERNEL), "auto") != 0)
        return sley_fail(SLEY_EUNSUPPORTED, "SLEY_KERNEL names a family");
    if (mode() == AUTO && !cpu_has_amx() && !library_is_named())
        return sley_fail(SLEY_EUNSUPPORTED, "this CPU has no AMX");
    return SLEY_OK;
}

static sley_status load(void)
{
    sley_status st = sley_dnnl_load(&chosen.dnnl, sley_setting_text(SLEY_SETTING_ONEDNN_LIBRARY));
    if (st != SLEY_OK && mode() == AUTO)
        sley_log(library_is_named() ? SLEY_LOG_WARN : SLEY_LOG_INFO, "oneDNN is not used: %s",
                 sley_last_error());
    return st;
}

/* When it is forced, fp32 comes first, and stands in for a type that oneDNN cannot multiply. */
static void try_type(size_t index, const struct sley_family *family, void *scratch)
{
    const sley_dtype dtype = dtypes[index];
    if (mode() == AUTO && dtype == SLEY_F32)
        return;
    const enum sley_dnnl_skill skill = sley_dnnl_try(&chosen.dnnl, dtype, family, scratch);
    const bool native = skill >= (mode() == ON ? SLEY_DNNL_VECTORS : SLEY_DNNL_MATRIX_UNIT);
    chosen.handed_as[index] = native ? dtype : chosen.handed_as[0];
    if (chosen.handed_as[index] == SLEY_DTYPE_NONE)
        return;
    const char *how = skill == SLEY_DNNL_MATRIX_UNIT ? " on AMX" : native ? "" : " as fp32";
    sley_append(chosen.text, sizeof chosen.text, "%s %s%s", chosen.used ? "," : " multiplies",
                sley_dtype_name(dtype), how);
    chosen.used = true;
}

static sley_status try_types(void)
{
    const struct sley_family *family = NULL;
    sley_status st = sley_family_get(&family);
    if (st != SLEY_OK)
        return st;
    void *scratch = sley_pages_alloc(sley_dnnl_scratch_bytes(), "a trial of oneDNN");
    if (!scratch)
        return SLEY_ENOMEM;
    const struct dnnl_release *release = chosen.dnnl.call.version();
    sley_append(chosen.text, sizeof chosen.text, "version %d.%d.%d", release->major, release->minor,
                release->patch);
    for (size_t i = 0; i < SLEY_COUNT(dtypes); i++)
        try_type(i, family, scratch);
    sley_pages_free(scratch, sley_dnnl_scratch_bytes());
    if (chosen.used)
        return SLEY_OK;
    return sley_fail(SLEY_EUNSUPPORTED, "%s %s", chosen.text,
                     mode() == ON ? "failed a trial matmul" : "does not multiply on AMX here");
}

/* Doing without oneDNN is no error, so the thread's last one is put back. */
static void choose(void)
{
    const struct sley_error last = *sley_error_last();
    sley_status st = check_wanted();
    if (st == SLEY_OK)
        st = load();
    if (st == SLEY_OK)
        st = try_types();
    if (st != SLEY_OK) {
        chosen.text[0] = '\0';
        sley_append(chosen.text, sizeof chosen.text, "%s", sley_error_last()->message);
    }
    *sley_error_last() = last;
}

static const struct choice *choice(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return &chosen;
}

static sley_dtype handed_as(sley_dtype dtype)
{
    for (size_t i = 0; i < SLEY_COUNT(dtypes); i++)
        if (dtypes[i] == dtype)
            return choice()->handed_as[i];
    return SLEY_DTYPE_NONE;
}

sley_status sley_onednn_check(void)
{
    if (mode() != ON || choice()->used)
        return SLEY_OK;
    return sley_fail(SLEY_EUNSUPPORTED,
                     "SLEY_ONEDNN is on, but oneDNN is unusable: %s; put the folder of oneDNN 3 in "
                     "LD_LIBRARY_PATH, or "
                     "its path in SLEY_ONEDNN_LIBRARY",
                     choice()->text);
}

bool sley_onednn_takes(sley_dtype dtype)
{
    return handed_as(dtype) != SLEY_DTYPE_NONE;
}

size_t sley_onednn_scratch_bytes(void)
{
    return choice()->used ? sley_dnnl_scratch_bytes() : 0;
}

/* Nothing here may depend on the tile's columns. */
static bool suits(const struct sley_gemm_tile *tile)
{
    const struct sley_gemm_weights *weights = tile->weights;
    if (weights->packed && weights->format > SLEY_WEIGHTS_PLAIN)
        return false;
    return sley_onednn_takes(weights->dtype) &&
           (mode() == ON || (tile->rows >= MIN_ROWS && weights->k >= MIN_DEPTH));
}

bool sley_onednn_run(const struct sley_family *family, const struct sley_gemm_tile *tile,
                     void *scratch)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (!choice()->used || !suits(tile))
        return false;
    int st = sley_dnnl_run(&chosen.dnnl, handed_as(tile->weights->dtype), family, tile, scratch);
    if (st != DNNL_SUCCESS && !atomic_flag_test_and_set(&warned))
        sley_log(SLEY_LOG_WARN,
                 "oneDNN failed with status %d; Sley's kernels compute the tiles that it does not, "
                 "which may change their last bits",
                 st);
    return st == DNNL_SUCCESS;
}

sley_status sley_onednn_info(bool *used, const char **text)
{
    if (!used || !text)
        return sley_fail_null(used ? "text" : "used");
    *used = choice()->used;
    *text = choice()->text;
    return sley_onednn_check();
}

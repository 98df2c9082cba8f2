/* docs/hangs.md describes the format, which SLEY_FLIGHT_VERSION covers. All numbers are whole, so
 * the program's locale cannot change them. */
#include "comm/watch/report.h"

#include "base/json.h"
#include "comm/network/news.h"

#include <sley/watch.h>

#include <inttypes.h>
#include <linux/futex.h>
#include <string.h>
#include <time.h>

/* A rank that polled this lately is still waiting. Polls are 32 ms apart, and a mirror may be a
 * heartbeat older still. */
#define LOCAL_POLL_NS 250000000
#define MIRROR_POLL_NS 650000000

static void write_ranks(FILE *out, const struct sley_rankset *ranks)
{
    const char *comma = "";
    fputc('[', out);
    for (int r = 0; (r = sley_rankset_next(ranks, r)) >= 0; r++, comma = ",")
        fprintf(out, "%s%d", comma, r);
    fputc(']', out);
}

/* The kernel marks the word of a robust mutex whose holder has ended, and glibc's begins with it.
 * Relaxed: the report is a snapshot, in which nothing depends on this word. */
static bool has_died_unseen(const struct sley_member *member)
{
    if (member->polled)
        return sley_process_has_ended(member->process);
#ifdef __GLIBC__
    return member->watched &&
           (__atomic_load_n(&member->life.__data.__lock, __ATOMIC_RELAXED) & FUTEX_OWNER_DIED);
#else
    (void)member;
    return false;
#endif
}

static bool is_stopped(int pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    const char *name_end = file && fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    if (file)
        fclose(file);
    return name_end && name_end[1] == ' ' && (name_end[2] == 'T' || name_end[2] == 't');
}

static const char *state_of(const struct sley_member *member)
{
    int32_t state = atomic_load(&member->state);
    if (state < SLEY_MEMBER_PRESENT)
        return atomic_load(&member->network.elsewhere) ? "alive" : "absent";
    if (state == SLEY_MEMBER_LEFT)
        return "left";
    if (state == SLEY_MEMBER_DEAD || has_died_unseen(member)) {
        if (atomic_load(&member->excused))
            return "exited";
        return atomic_load(&member->network.loss) == SLEY_LOSS_SILENT ? "lost" : "dead";
    }
    return !member->network.is_mirror && is_stopped(member->pid) ? "stopped" : "alive";
}

static void write_wait(FILE *out, const struct sley_member *member, int hosts, int64_t now)
{
    static const char *const activities[] = {"collective", "message", "signal", "barrier",
                                             "transfer"};
    const struct sley_vigil *vigil = &member->vigil;
    uint64_t activity = (uint64_t)atomic_load(&vigil->activity);
    int64_t polled = atomic_load(&vigil->polled_ns);
    struct sley_seat_copy seat;
    sley_seat_read(&seat, &member->seat);
    bool over = activity == SLEY_IN_COLLECTIVE
                    ? atomic_load(&member->flight.finished) >= atomic_load(&member->flight.entered)
                    : activity >= SLEY_COUNT(activities);
    int64_t fresh_ns =
        member->network.is_mirror ? MIRROR_POLL_NS + sley_news_interval_ns(hosts) : LOCAL_POLL_NS;
    if (over || polled == 0 || now - polled > fresh_ns) {
        fputs("null", out);
        return;
    }
    fprintf(out, "{\"in\":\"%s\",\"for\":%" PRId64 ",\"us\":%" PRId64, activities[activity],
            atomic_load(&vigil->awaited), (now - atomic_load(&vigil->since_ns)) / 1000);
    if (activity == SLEY_IN_MEETING) {
        fputs(",\"members\":", out);
        write_ranks(out, &seat.list);
    }
    fputc('}', out);
}

static void write_operations(FILE *out, const struct sley_flight *flight, int64_t now)
{
    uint64_t last = atomic_load(&flight->entered);
    const char *comma = "";
    for (uint64_t back = SLEY_FLIGHT_DEPTH; back-- > 0;) {
        uint64_t number = last - back;
        struct sley_stamp stamp;
        if (back >= last || !sley_flight_stamp(flight, number, &stamp))
            continue;
        uint64_t words[SLEY_STAMP_WORDS];
        memcpy(words, &stamp, sizeof words);
        uint64_t hash = 0;
        for (int i = 0; i < SLEY_STAMP_WORDS && !stamp.refused; i++)
            hash = sley_mix(hash, words[i]);
        char call[512] = "";
        sley_flight_describe(call, sizeof call, flight, number);
        int64_t entered_ns = atomic_load(&flight->ring[number % SLEY_FLIGHT_DEPTH].entered_ns);
        fprintf(out,
                "%s\n   {\"number\":%" PRIu64 ",\"age_us\":%" PRId64 ",\"stamp\":\"%016" PRIx64
                "\",\"call\":",
                comma, number, sley_max(now - entered_ns, 0) / 1000, hash);
        sley_json_string(out, call, sizeof call);
        fputc('}', out);
        comma = ",";
    }
}

static void write_rank(FILE *out, const struct sley_control *control, int rank, int64_t now)
{
    const struct sley_member *member = &control->members[rank];
    const struct sley_lag *lag = member->vigil.lag;
    fprintf(out, "{\"rank\":%d,\"host\":", rank);
    sley_json_string(out, sley_member_hostname(control, rank), sizeof control->host);
    fprintf(out,
            ",\"pid\":%d,\"mirror\":%s,\"state\":\"%s\",\"entered\":%" PRIu64
            ",\"finished\":%" PRIu64 ",\"lag_us\":%" PRId64 ",\"wait_us\":%" PRId64 ",\"waiting\":",
            member->pid, member->network.is_mirror ? "true" : "false", state_of(member),
            atomic_load(&member->flight.entered), atomic_load(&member->flight.finished),
            (atomic_load(&lag[0].lag_ns) + atomic_load(&lag[1].lag_ns)) / 1000,
            (atomic_load(&lag[0].wait_ns) + atomic_load(&lag[1].wait_ns)) / 1000);
    write_wait(out, member, control->hosts.count, now);
    fputs(",\"operations\":[", out);
    write_operations(out, &member->flight, now);
    fputs("]}", out);
}

static void write_failure(FILE *out, const struct sley_control *control, int size)
{
    uint32_t by = atomic_load(&control->failed_by);
    if (by == 0 || by > (uint32_t)size) {
        fputs("null", out);
        return;
    }
    const struct sley_error *error = &control->members[by - 1].error;
    fprintf(out, "{\"status\":\"%s\",\"ranks\":", sley_status_name(error->status));
    write_ranks(out, &error->ranks);
    fputs(",\"message\":", out);
    sley_json_string(out, error->message, sizeof error->message);
    fputc('}', out);
}

void sley_report_write(FILE *out, const struct sley_control *control, int size, int64_t now)
{
    bool started = atomic_load(&control->started);
    fprintf(out,
            "{\"format\":\"sley-flight\",\"version\":%d,\"sley\":\"%s\",\"time\":%jd,\"name\":",
            SLEY_FLIGHT_VERSION, sley_version(), (intmax_t)time(NULL));
    sley_json_string(out, started ? control->name : "", sizeof control->name);
    fprintf(out, ",\"hash\":\"%016" PRIx64 "\",\"started\":%s,\n \"failure\":", control->job.name,
            started ? "true" : "false");
    write_failure(out, control, size);
    fputs(",\n \"ranks\":[", out);
    for (int rank = 0; rank < size; rank++) {
        fputs(rank ? ",\n  " : "\n  ", out);
        write_rank(out, control, rank, now);
    }
    fputs("]}\n", out);
}

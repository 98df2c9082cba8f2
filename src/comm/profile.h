/* What `sley tune` measured. docs/tuning.md gives the file's format. */
#ifndef SLEY_COMM_PROFILE_H
#define SLEY_COMM_PROFILE_H

#include <sley/tuning.h>

#define SLEY_PROFILE_RULES 32 /* for one number of ranks */
#define SLEY_MAX_CHUNK_BYTES (INT64_C(1) << 30)

/* The figures that a profile may give the model. */
enum sley_figure {
    SLEY_FIGURE_LATENCY_NS,
    SLEY_FIGURE_SWITCH_NS,
    SLEY_FIGURE_COPY_MB_S,
    SLEY_FIGURE_PEER_MB_S,
    SLEY_FIGURE_MEMORY_MB_S,
    SLEY_FIGURE_NET_LATENCY_NS,
    SLEY_FIGURE_NET_MESSAGE_NS,
    SLEY_FIGURE_NET_MB_S,
    SLEY_FIGURES
};

/* The winner for messages of at most `bytes` that no earlier rule covers. */
struct sley_rule {
    int32_t threads, cpus; /* a rank's, and the whole job's, when it was measured */
    int64_t bytes;
    uint8_t algorithm, protocol;
    uint16_t channels;
    int32_t chunk_bytes;
};

/* Zeroed, it is no profile. */
struct sley_profile {
    bool present;
    int32_t rule_count;
    int64_t figures[SLEY_FIGURES]; /* 0 where it gives none */
    struct sley_rule rules[SLEY_PROFILE_RULES];
};

/* Check the whole file, and keep its figures and its rules for `ranks`. */
sley_status sley_profile_read(struct sley_profile *profile, const char *path, int ranks);

#endif

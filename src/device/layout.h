/* What the host and the kernels share: the layout of a rank's arena and board, and the kernels'
 * arguments. It is read as C and as CUDA C++. */
#ifndef SLEY_DEVICE_LAYOUT_H
#define SLEY_DEVICE_LAYOUT_H

#include <sley/collective.h>
#include <sley/signal.h>

#define SLEY_FABRIC_RANKS 8 /* the most that the kernels take */
#define SLEY_FABRIC_LANES 64
#define SLEY_BLOCK_THREADS 512

/* Kernels move data in units of this many bytes. */
#define SLEY_UNIT 16

/* Flag-in-line pairs every 4 bytes with a flag. A lane has room for this many units from a peer. */
#define SLEY_LINE_UNITS 512
#define SLEY_LINE_BYTES (2 * SLEY_UNIT * SLEY_LINE_UNITS)

/* An operation as the flight record has it. */
struct sley_ticket {
    int64_t number;
    int64_t stamp[5];
};

/* The start of a rank's arena, which is the device memory that its peers write to. The lines
 * follow, and then the slots, both by lane, parity and sender.
 *
 * Block b of a kernel works in lane b, with the peers' blocks b alone. In every step of a lane each
 * rank hears from every other, so two slots can alternate and no read is acknowledged. */
struct sley_arena {
    struct sley_ticket current; /* for peers that have to tell what went wrong */
    int64_t failed;             /* set by a kernel that gave up, so that later ones do nothing */
    int64_t unused[9];
    int64_t steps[SLEY_FABRIC_LANES]; /* they live here so that a graph can be replayed */
    int64_t flags[SLEY_FABRIC_LANES][2][SLEY_FABRIC_RANKS]; /* the step, above the call's hash */
};

/* Why a kernel gave up waiting. */
enum sley_cause {
    SLEY_VERDICT_LATE = 1,
    SLEY_VERDICT_GONE,
    SLEY_VERDICT_DIFFERS
};

/* A rank's board, in pinned memory, where its kernels and its host's threads meet. */
struct sley_board {
    /* The host writes these. */
    int64_t failed;                    /* the communicator's status */
    int64_t heartbeat;                 /* grows while the process runs */
    int64_t gone[SLEY_MAX_RANKS / 64]; /* a bit for each rank whose kernels have all ended */
    int64_t dst, src, bytes;           /* a copy for the bridge; negative bytes end it */
    int64_t asked;                     /* counts those */

    /* Kernels write these. A verdict comes last, and is never changed. */
    int64_t errand;  /* of the bridge's kernel that has begun; the host clears it */
    int64_t done;    /* the bridge's copies */
    int64_t waiting; /* the latest operation that waited long, or that the bridge began */
    int64_t timeout_us;
    struct sley_ticket tickets[SLEY_FABRIC_RANKS]; /* what each rank was doing */
    int64_t verdicts[SLEY_FABRIC_RANKS];           /* on each peer */
    int64_t signal_verdict; /* above it, from bit 8, is 1 + the rank that was expected to signal */
    int64_t bridge_verdict;
};

/* How every collective kernel's arguments start. */
struct sley_fabric {
    char *arenas[SLEY_FABRIC_RANKS];
    struct sley_board *board;
    int32_t rank, ranks;
    int64_t slots_offset; /* in an arena */
    int64_t slot_units;

    struct sley_ticket ticket;
    int64_t timeout_us;
    uint32_t hash;
    uint32_t algorithm; /* an enum sley_shots */
    int64_t units;      /* of the message, or of its longest block */
};

enum sley_shots {
    SLEY_SHOTS_LINE,
    SLEY_SHOTS_ONE,
    SLEY_SHOTS_TWO
};

struct sley_device_span {
    char *data;
    int64_t bytes;
};

struct sley_combination {
    int32_t dtype, op; /* one that is built in */
};

struct sley_allreduce_args {
    struct sley_fabric fabric;
    struct sley_combination combination;
    struct sley_device_span dst, src;
};

/* As collective/flow.h describes. */
struct sley_flow_args {
    struct sley_fabric fabric;
    struct sley_combination combination; /* with no type unless it reduces */
    struct sley_device_span in[SLEY_FABRIC_RANKS], out[SLEY_FABRIC_RANKS];
};

#define SLEY_BATCH_TILES 32

/* A tile of fp32 partial sums, and its place in y. Steps are in bytes. */
struct sley_device_tile {
    char *y;
    const char *bias; /* of its first column; or null */
    int64_t y_row_step, y_col_step, bias_step;
    int32_t first_unit, row_units; /* among the batch's partial sums */
    int32_t cols;
    int32_t bias_dtype;
};

struct sley_tiles_args {
    struct sley_fabric fabric;
    const char *partials;
    int32_t y_dtype;
    int16_t count, has_bias;
    struct sley_device_tile tiles[SLEY_BATCH_TILES];
};

struct sley_bridge_args {
    struct sley_board *board;
    int64_t errand; /* means something only to the host */
    int64_t timeout_us;
};

struct sley_signal_args {
    struct sley_board *board;
    int64_t *signal;
    int64_t value, timeout_us;
    int32_t waits;
    int32_t how;  /* a sley_compare if it waits, else a sley_signal_op */
    int64_t from; /* or SLEY_ANY_RANK */
};

enum sley_kernel {
    SLEY_KERNEL_ALLREDUCE,
    SLEY_KERNEL_FLOW,
    SLEY_KERNEL_TILES,
    SLEY_KERNEL_BRIDGE,
    SLEY_KERNEL_SIGNAL,
    SLEY_KERNEL_COUNT
};

#endif

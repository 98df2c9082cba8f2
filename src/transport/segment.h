/* A communicator's shared memory: one sparse memfd, sealed against shrinking, that holds its
 * control block, staging and windows at offsets which every rank works out alike.
 *
 * It has no name, so nothing outlives the job and the size of /dev/shm does not matter. The ranks
 * of one process share the descriptor and the mappings. All functions are thread-safe. */
#ifndef SLEY_TRANSPORT_SEGMENT_H
#define SLEY_TRANSPORT_SEGMENT_H

#include <sley/core.h>

/* Offsets and lengths are multiples of this, which every page size divides. */
#define SLEY_SEGMENT_UNIT 65536

struct sley_segment;

sley_status sley_segment_create(struct sley_segment **segment);

/* The segment behind a descriptor from a peer. Takes the descriptor, on failure too. */
sley_status sley_segment_adopt(struct sley_segment **segment, int fd);

void sley_segment_retain(struct sley_segment *segment);
void sley_segment_release(struct sley_segment *segment);

int sley_segment_fd(const struct sley_segment *segment);

/* Map a range, which reads as zeros until written. This spends no memory. */
sley_status sley_segment_map(struct sley_segment *segment, void **address, int64_t offset,
                             int64_t bytes);
void sley_segment_unmap(struct sley_segment *segment, void *address);

/* Spend the memory for part of a mapped range now, so that a shortage is an error here and not a
 * SIGBUS later; and give it back. */
sley_status sley_segment_reserve(struct sley_segment *segment, int64_t offset, int64_t bytes);
void sley_segment_discard(struct sley_segment *segment, int64_t offset, int64_t bytes);
void sley_segment_discard_from(struct sley_segment *segment, int64_t offset);

/* The bytes that all the ranks together have spent. */
int64_t sley_segment_spent(const struct sley_segment *segment);

#endif

/* Streams: ordered queues of asynchronous work.
 *
 * Every operation takes a stream. A null stream means "on the host, now, on this thread". */
#ifndef SLEY_STREAM_H
#define SLEY_STREAM_H

#include <sley/core.h>

typedef struct sley_stream sley_stream;

#endif

/* Windows in device memory. These are members of struct sley_backend. */
#ifndef SLEY_DEVICE_WINDOW_H
#define SLEY_DEVICE_WINDOW_H

#include "stream/backend.h"

sley_status sley_device_open_window(const struct sley_call *call, sley_window *window,
                                    size_t bytes);
sley_status sley_device_close_window(const struct sley_call *call, sley_window *window);
sley_status sley_device_access(sley_window *window, sley_stream *stream,
                               const struct sley_access_request *request);

#endif

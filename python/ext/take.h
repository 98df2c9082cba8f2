/* Taking a call's next argument; see call.h. `name` is for messages. */
#ifndef PYTHON_TAKE_H
#define PYTHON_TAKE_H

#include "call.h"

/* Borrowed. Null once the call has failed. */
PyObject *take_object(struct call *call);

/* Take the next argument only if it is None. */
bool take_none(struct call *call);

int64_t take_int64(struct call *call, const char *name);
int take_int(struct call *call, const char *name);
size_t take_size(struct call *call, const char *name);
double take_double(struct call *call, const char *name);

/* Seconds, infinity or None, as a timeout of the library. */
int64_t take_timeout(struct call *call);

const char *take_text(struct call *call, const char *name);

/* A sequence, as an array that lasts with the call's work. None gives null. */
int *take_ints(struct call *call, const char *name, int *count);

/* The same, which must have `count` members. */
size_t *take_sizes(struct call *call, const char *name, int count);

/* An open handle, which stays so during the call. Null once the call has failed. */
struct handle *take_handle(struct call *call, const struct kind *kind);

static inline void *object_of(const struct handle *handle)
{
    return handle ? handle->object : NULL;
}

/* Make this the only call on the communicator that `handle` is, or belongs to. */
void take_turn(struct call *call, struct handle *handle);

/* The same for a collective: if a later argument is bad, the peers are told. */
void take_collective_turn(struct call *call, struct handle *handle);

/* A stream or None, for work that may outlast the call. */
sley_stream *take_stream(struct call *call);

enum option_type {
    OPTION_INT,
    OPTION_SWITCH, /* a bool, as a sley_switch */
    OPTION_TIMEOUT,
    OPTION_TEXT
};

struct option_field {
    const char *name; /* null ends a table */
    enum option_type type;
    size_t offset;
};

/* Fill in an option struct from a dict. None leaves a member at zero. */
void take_options(struct call *call, void *options, const struct option_field *fields);

#endif

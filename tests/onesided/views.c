#include "views.h"

#include <pthread.h>

#define MAX_TEAM 16

sley_tensor random_shape(uint64_t *seed)
{
    sley_tensor shape = {.dtype = (sley_dtype)random_between(seed, SLEY_F32, SLEY_U64),
                         .ndim = (int32_t)random_between(seed, 0, 5)};
    for (int d = 0; d < shape.ndim; d++)
        shape.shape[d] = random_between(seed, 1, shape.ndim > 3 ? 4 : 9);
    if (shape.ndim > 0 && shape.ndim < 4 && random_between(seed, 0, 1))
        shape.shape[shape.ndim - 1] = random_between(seed, 1, 150);
    if (shape.ndim > 0 && random_between(seed, 0, 30) == 0)
        shape.shape[random_between(seed, 0, shape.ndim - 1)] = 0;
    return shape;
}

sley_tensor random_view(uint64_t *seed, sley_tensor shape, char *arena)
{
    int order[SLEY_MAX_DIMS] = {0};
    bool permuted = random_between(seed, 0, 3) == 0;
    for (int d = 0; d < shape.ndim; d++) {
        int other = permuted ? (int)random_between(seed, 0, d) : d;
        order[d] = order[other];
        order[other] = d;
    }
    int64_t step = random_between(seed, 0, 7) == 0 ? 2 : 1;
    int64_t first = 0;
    for (int i = shape.ndim - 1; i >= 0; i--) {
        int d = order[i];
        bool reversed = shape.shape[d] > 0 && random_between(seed, 0, 7) == 0;
        shape.stride[d] = reversed ? -step : step;
        first += reversed ? (shape.shape[d] - 1) * step : 0;
        step *= shape.shape[d] + (random_between(seed, 0, 2) == 0);
    }
    int64_t size = (int64_t)sley_dtype_size(shape.dtype);
    shape.data = arena + random_between(seed, 0, ARENA_BYTES - (step + 1) * size) + first * size;
    return shape;
}

sley_tensor rebased(sley_tensor view, const char *arena, char *other)
{
    view.data = other + ((char *)view.data - arena);
    return view;
}

int64_t element_count(const sley_tensor *view)
{
    int64_t count = 1;
    for (int d = 0; d < view->ndim; d++)
        count *= view->shape[d];
    return count;
}

char *element_at(const sley_tensor *view, int64_t index)
{
    int64_t offset = 0;
    for (int d = view->ndim - 1; d >= 0; d--) {
        offset += index % view->shape[d] * view->stride[d];
        index /= view->shape[d];
    }
    return (char *)view->data + offset * (int64_t)sley_dtype_size(view->dtype);
}

void naive_copy(const sley_tensor *dst, const sley_tensor *src)
{
    for (int64_t i = 0, count = element_count(dst); i < count; i++)
        memcpy(element_at(dst, i), element_at(src, i), sley_dtype_size(dst->dtype));
}

void fill_pattern(void *data, size_t bytes, uint64_t seed)
{
    seed = random_bits(&seed);
    for (size_t i = 0; i < bytes; i += sizeof seed) {
        uint64_t bits = random_bits(&seed);
        memcpy((char *)data + i, &bits, bytes - i < sizeof bits ? bytes - i : sizeof bits);
    }
}

char *new_pattern(size_t bytes, uint64_t seed)
{
    char *data = malloc(bytes);
    CHECK(data);
    fill_pattern(data, bytes, seed);
    return data;
}

sley_window *zeroed_window(sley_comm *comm, size_t bytes)
{
    sley_window *window = NULL;
    CHECK_OK(sley_window_create(&window, comm, bytes, NULL));
    return window;
}

sley_window *patterned_window(sley_comm *comm, size_t bytes)
{
    sley_window *window = zeroed_window(comm, bytes);
    fill_pattern(own_copy(comm, window), bytes, sley_comm_rank(comm));
    barrier(comm);
    return window;
}

void *own_copy(sley_comm *comm, sley_window *window)
{
    return sley_window_data(window, sley_comm_rank(comm));
}

int next_rank(const sley_comm *comm)
{
    return (sley_comm_rank(comm) + 1) % sley_comm_size(comm);
}

int previous_rank(const sley_comm *comm)
{
    return (sley_comm_rank(comm) + sley_comm_size(comm) - 1) % sley_comm_size(comm);
}

void barrier(sley_comm *comm)
{
    CHECK_OK(sley_barrier(comm, SLEY_TIMEOUT_DEFAULT, NULL));
}

struct member {
    pthread_t thread;
    int number;
    void (*fn)(int thread, void *arg);
    void *arg;
};

static void *member_main(void *arg)
{
    const struct member *member = arg;
    member->fn(member->number, member->arg);
    return NULL;
}

void run_team(int count, void (*fn)(int thread, void *arg), void *arg)
{
    struct member members[MAX_TEAM];
    CHECK(count <= MAX_TEAM);
    for (int i = 0; i < count; i++) {
        members[i] = (struct member){.number = i, .fn = fn, .arg = arg};
        CHECK(pthread_create(&members[i].thread, NULL, member_main, &members[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(members[i].thread, NULL);
}

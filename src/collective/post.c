/* Posts, and the postman: a thread that moves them while their rank does something else.
 *
 * It naps rather than sleep on the rank's bell. Otherwise a receive that stays posted would cost
 * every collective a wake-up, and a post that is waited for at once would cost one too. */
#include "base/options.h"
#include "collective/message.h"

#include <sley/message.h>

#define NAP_US 500
#define IDLE_NAPS 100 /* after which it sleeps until the next post */

struct postman {
    struct sley_part part;
    sley_comm *comm;
    struct sley_courier *courier;
    pthread_t thread;
    struct sley_bell bell;
    _Atomic uint64_t posted;
    atomic_int waiters; /* callers that move the messages themselves */
    atomic_bool closing;
    struct sley_glimpse glimpse; /* the thread's latest */
};

struct sley_posted {
    struct sley_handle handle;
    _Atomic(struct postman *) postman;
    size_t unfinished;
    struct sley_message message;
};

SLEY_HANDLE_TABLE(posts, "post", struct sley_posted, 128, SLEY_MAX_POSTS);

static bool has_moved(void *arg)
{
    struct postman *postman = arg;
    uint64_t before = postman->glimpse.moves;
    if (atomic_load(&postman->waiters) == 0 &&
        sley_control_status(postman->comm->control) == SLEY_OK)
        sley_messages_step(postman->courier, &postman->glimpse, NULL);
    return postman->glimpse.moves != before || atomic_load(&postman->closing);
}

static bool has_work(struct postman *postman)
{
    pthread_mutex_lock(&postman->courier->lock);
    bool any = postman->courier->unfinished > 0;
    pthread_mutex_unlock(&postman->courier->lock);
    return any && sley_control_status(postman->comm->control) == SLEY_OK;
}

static void *postman_main(void *arg)
{
    struct postman *postman = arg;
    struct sley_bell *rank_bell = &sley_comm_member(postman->comm, postman->comm->rank)->bell;
    bool flowing = false;
    uint64_t seen = 0;
    for (int idle = 0; !atomic_load(&postman->closing);) {
        bool moved =
            sley_wait(&(struct sley_wait){.ready = has_moved,
                                          .arg = postman,
                                          .bell = flowing ? rank_bell : NULL,
                                          .patience = flowing ? SLEY_WAIT_YIELD : SLEY_WAIT_SLEEP,
                                          .timeout_us = NAP_US}) == SLEY_OK;
        uint64_t posted = atomic_load(&postman->posted);
        bool busy = has_work(postman);
        flowing = moved && busy;
        idle = busy || posted != seen ? 0 : idle + 1;
        seen = posted;
        /* Closing counts as a post, so one that `seen` missed ends this sleep. */
        if (idle >= IDLE_NAPS && !atomic_load(&postman->closing))
            sley_wait_counter(&postman->posted, seen + 1, &postman->bell, SLEY_WAIT_SLEEP);
    }
    return NULL;
}

static void alert(struct postman *postman)
{
    atomic_fetch_add(&postman->posted, 1);
    sley_bell_ring(&postman->bell);
}

/* Once the lock has been free, no thread is still at the message. */
static void close_post(sley_posted *post)
{
    struct sley_courier *courier = atomic_load(&post->postman)->courier;
    pthread_mutex_lock(&courier->lock);
    bool under_way = post->unfinished > 0 && !sley_courier_withdraw(courier, &post->message);
    pthread_mutex_unlock(&courier->lock);
    if (under_way) {
        sley_fail(SLEY_EABORTED, "gave up a posted %s with tag %d",
                  post->message.sends ? "send" : "receive", post->message.tag);
        sley_messages_give_up(courier);
    }
    sley_handle_close(&posts, post);
}

static sley_posted *next_post(const struct postman *postman, sley_posted *post)
{
    sley_handles_lock();
    do
        post = sley_handle_next(&posts, post);
    while (post && atomic_load(&post->postman) != postman);
    sley_handles_unlock();
    return post;
}

static void postman_destroy(struct sley_part *part)
{
    struct postman *postman = (struct postman *)part;
    atomic_store(&postman->closing, true);
    alert(postman);
    pthread_join(postman->thread, NULL);
    for (sley_posted *post = NULL; (post = next_post(postman, post));)
        close_post(post);
}

static sley_status postman_create(struct sley_part **part, sley_comm *comm)
{
    struct postman *postman = sley_part_alloc(comm, SLEY_PART_POSTS, sizeof *postman, "posts");
    if (!postman)
        return SLEY_ENOMEM;
    postman->part.destroy = postman_destroy;
    postman->comm = comm;
    postman->courier = (struct sley_courier *)atomic_load(&comm->parts[SLEY_PART_MAIL]);
    sley_status st = sley_thread_start(&postman->thread, "sley-postman", postman_main, postman);
    if (st == SLEY_OK)
        *part = &postman->part;
    return st;
}

static sley_status start(sley_posted **out, sley_comm *comm, struct sley_message message,
                         size_t count, bool from_any)
{
    struct sley_courier *courier = NULL;
    struct sley_part *part = NULL;
    sley_status st =
        out ? sley_message_check(comm, &message, count, from_any) : sley_fail_null("post");
    if (st == SLEY_OK)
        st = sley_courier_get(comm, &courier);
    if (st == SLEY_OK)
        st = sley_comm_part(comm, &part, SLEY_PART_POSTS, postman_create);
    if (st != SLEY_OK)
        return st;
    sley_posted *post = sley_handle_open(&posts);
    if (!post)
        return SLEY_ENOMEM;
    struct postman *postman = (struct postman *)part;
    post->message = message;
    atomic_store(&post->postman, postman);
    struct sley_glimpse glimpse;
    st = sley_messages_start(courier, &glimpse, (void *[]){&post->message}, 1, &post->unfinished);
    if (st != SLEY_OK) {
        sley_handle_close(&posts, post);
        return st;
    }
    if (!glimpse.over)
        alert(postman);
    *out = post;
    return SLEY_OK;
}

sley_status sley_post_send(sley_posted **post, sley_comm *comm, const void *src, size_t count,
                           sley_dtype dtype, int peer, int tag)
{
    struct sley_message message = {
        .sends = true, .data = (char *)src, .dtype = dtype, .peer = peer, .tag = tag};
    return start(post, comm, message, count, false);
}

sley_status sley_post_recv(sley_posted **post, sley_comm *comm, void *dst, size_t count,
                           sley_dtype dtype, int peer, int tag)
{
    struct sley_message message = {.data = dst, .dtype = dtype, .peer = peer, .tag = tag};
    return start(post, comm, message, count, false);
}

sley_status sley_post_recv_any(sley_posted **post, sley_comm *comm, void *dst, size_t count,
                               sley_dtype dtype, int tag)
{
    struct sley_message message = {.data = dst, .dtype = dtype, .peer = SLEY_ANY_PEER, .tag = tag};
    return start(post, comm, message, count, true);
}

sley_status sley_posted_wait(sley_posted *post, int *peer, int64_t timeout_us)
{
    if (!sley_handle_is_ours(&posts, post))
        return sley_handle_refuse(&posts, post, "post");
    sley_status st = sley_timeout_check(timeout_us);
    if (st != SLEY_OK)
        return st;
    struct postman *postman = atomic_load(&post->postman);
    atomic_fetch_add(&postman->waiters, 1);
    st = sley_messages_await(postman->courier, &post->unfinished, &post->message, timeout_us);
    atomic_fetch_sub(&postman->waiters, 1);
    if (st == SLEY_OK && peer)
        *peer = post->message.peer;
    return st;
}

sley_status sley_posted_test(sley_posted *post, int *peer)
{
    return sley_posted_wait(post, peer, 1);
}

void sley_posted_destroy(sley_posted *post)
{
    if (!sley_handle_is_ours(&posts, post))
        return;
    struct sley_error callers = *sley_error_last();
    close_post(post);
    sley_error_raise(&callers);
}

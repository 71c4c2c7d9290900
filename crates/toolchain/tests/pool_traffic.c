/* Counts what the pool reads and writes of shared memory for one call, with every thread at work. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static long writes, foreign_reads;
static __thread const volatile void *own_share;
static const volatile char *first_share, *end_of_shares;

static void count(long *counter) { __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

/* A thread first reads its own share, and waits on that and on the count of unfinished chunks. */
static void note_read(const volatile void *address) {
    const volatile char *byte = address;
    if (byte < first_share || byte >= end_of_shares) return;
    if (!own_share) own_share = address;
    if (address != own_share) count(&foreign_reads);
}

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_fetch_sub_explicit
#undef atomic_compare_exchange_weak
#define atomic_load_explicit(at, order) (note_read(at), +*(at))
#define atomic_store_explicit(at, value, order) (count(&writes), *(at) = (value))
#define atomic_fetch_sub_explicit(at, value, order) (count(&writes), *(at) -= (value))
#define atomic_compare_exchange_weak(at, old, new) \
    (count(&writes), atomic_compare_exchange_strong(at, old, new))
#undef atomic_load
#define atomic_load(at) (+*(at))

#include "runtime.c"

static pthread_barrier_t all_at_work;
static __thread int has_begun;

/* Nobody goes on until every thread has begun, as on a machine with a core for each. */
static void kernel(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    if (!has_begun++) pthread_barrier_wait(&all_at_work);
}

int main(int argc, char **argv) {
    int threads = atoi(argv[1]);
    pthread_barrier_init(&all_at_work, NULL, threads);
    tune_pool *pool = tune_pool_create(threads);
    /* Until all are asleep, so that the call wakes every one. */
    do usleep(50000);
    while (!pool->has_sleepers);
    first_share = (char *)pool->slots, end_of_shares = (char *)(pool->slots + threads);
    writes = 0;
    tune_pool_run(pool, &(tune_call){kernel, NULL, 1 << 20}, 1);
    tune_pool_destroy(pool);
    printf("%ld %ld\n", writes, foreign_reads);
    return 0;
}

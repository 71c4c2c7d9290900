/* The thread pool deals each thread the same contiguous share of every call's items, so a layer
 * finds its input in the cache of the thread that wrote it. A thread takes its share from the
 * front, and then takes what is left of the next few shares from the back. Only the caller looks at
 * every share, so the pool's work for one call grows no faster than the threads.
 *
 * A call ends when its items are done, not when every thread has reported, so a thread that is asleep
 * or has lost its core delays nobody. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "runtime.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 4096,
    HUGE_PAGE_BYTES = 2 << 20,
    /* Two lines, since processors fetch them in pairs. */
    LINE_BYTES = 128,
    STACK_BYTES = 8 << 20,
    CHUNKS_PER_SHARE = 16,
    /* A worker stops helping once it has found this many shares empty. */
    MOST_EMPTY_SHARES = 3,
    /* A waiting thread keeps its core for this long, then offers it to others, then sleeps. */
    SPIN_NANOSECONDS = 100000,
    YIELD_NANOSECONDS = 2000000,
};

typedef struct {
    /* The chunks that nobody has taken: the first in the low half, the end in the high half. */
    _Alignas(LINE_BYTES) _Atomic uint64_t share;
    /* Read only by a thread that has taken chunks, since the call cannot end until they are done. */
    const tune_call *call;
    _Alignas(LINE_BYTES) tune_pool *pool;
    pthread_t thread;
    /* Its number in the kernel, once it has started. */
    atomic_int task;
    /* The cores that the program gave the thread, and those of them that the pool left it. */
    cpu_set_t given_cores, left_cores;
} tune_slot;

struct tune_pool {
    int threads;
    int started;
    /* The count of forks when the workers started. */
    unsigned forks;
    /* Whether there are more threads than cores. */
    int is_crowded;
    char *scratch;
    size_t scratch_stride;
    /* The core that workers stay off. */
    int callers_core;
    atomic_int stopping;
    atomic_int has_sleepers;
    atomic_uint wakeups;
    _Alignas(LINE_BYTES) atomic_uint unfinished_chunks;
    tune_slot slots[];
};

/* A forked child has a copy of each pool, and none of its workers. */
static unsigned forks;

static void count_fork(void) { forks++; }

/* Before the program's own constructors, which may make a pool. */
__attribute__((constructor(101))) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

/* Rounding, flush-to-zero and traps are settings of a thread. Kernels always run under the defaults,
 * or an output would depend on which thread computed it. */
#if defined(__x86_64__)
enum { DEFAULT_FLOAT_MODE = 0x1f80, FLOAT_STATUS_BITS = 0x3f };

static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#else
enum { DEFAULT_FLOAT_MODE = 0, FLOAT_STATUS_BITS = 0 };

static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

static size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

static size_t mapped_bytes(size_t bytes) {
    return round_up(bytes ? bytes : 1, bytes >= HUGE_PAGE_BYTES / 8 ? HUGE_PAGE_BYTES : PAGE_BYTES);
}

TUNE_INTERNAL void *tune_allocate(size_t bytes) {
    if (bytes > SIZE_MAX / 2) return NULL;
    size_t size = mapped_bytes(bytes), slack = size >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *mapping =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    if (!slack) return mapping;
    size_t head = round_up((uintptr_t)mapping, HUGE_PAGE_BYTES) - (uintptr_t)mapping;
    if (head) munmap(mapping, head);
    munmap(mapping + head + size, slack - head);
    madvise(mapping + head, size, MADV_HUGEPAGE);
    return mapping + head;
}

TUNE_INTERNAL void tune_release(void *memory, size_t bytes) {
    if (memory) munmap(memory, mapped_bytes(bytes));
}

static int64_t now_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

typedef struct {
    unsigned polls;
    int64_t since;
} tune_wait;

/* Lets a moment pass. Returns 0 once the wait is so long that the thread should sleep. */
static int keep_polling(const tune_pool *pool, tune_wait *wait) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (++wait->polls % 64) return 1;
    int64_t now = now_nanoseconds();
    if (!wait->since) wait->since = now;
    if (pool->is_crowded || now - wait->since >= SPIN_NANOSECONDS) sched_yield();
    return now - wait->since < YIELD_NANOSECONDS;
}

static uint32_t chunk_count(const tune_pool *pool, int64_t items) {
    int64_t most = (int64_t)pool->threads * CHUNKS_PER_SHARE;
    return (uint32_t)(items < most ? items : most);
}

static int has_chunks(uint64_t share) { return (uint32_t)share < (uint32_t)(share >> 32); }

/* Runs what is left of the owner's share, half at a time, and returns whether there was any. */
static int drain_share(tune_pool *pool, int thread, int owner) {
    tune_slot *slot = &pool->slots[owner];
    uint32_t finished = 0;
    uint64_t share = atomic_load_explicit(&slot->share, memory_order_relaxed);
    while (has_chunks(share)) {
        uint32_t front = (uint32_t)share, back = (uint32_t)(share >> 32);
        uint32_t taken = (back - front + 1) / 2, first = thread == owner ? front : back - taken;
        uint64_t rest = thread == owner ? share + taken : share - ((uint64_t)taken << 32);
        if (!atomic_compare_exchange_weak(&slot->share, &share, rest)) continue;
        const tune_call *call = slot->call;
        int64_t chunks = chunk_count(pool, call->items);
        call->kernel(call->buffers, pool->scratch + thread * pool->scratch_stride,
                     call->items * first / chunks, call->items * (first + taken) / chunks);
        finished += taken;
        share = has_chunks(rest) ? atomic_load_explicit(&slot->share, memory_order_relaxed) : rest;
    }
    if (finished) atomic_fetch_sub_explicit(&pool->unfinished_chunks, finished, memory_order_release);
    return finished != 0;
}

static void help_others(tune_pool *pool, int thread) {
    int patience = thread ? MOST_EMPTY_SHARES : pool->threads;
    for (int step = 1; step < pool->threads && patience; step++) {
        /* A new share means that the next call has begun. */
        if (has_chunks(atomic_load_explicit(&pool->slots[thread].share, memory_order_relaxed))) return;
        patience -= !drain_share(pool, thread, (thread + step) % pool->threads);
    }
}

/* The program may change a worker's affinity at any time, so a core that the pool took goes back only
 * if the rest is as the pool left it. The program may also have confined all its threads to exactly
 * that rest, so the core must be one that the caller can still use. */
static void keep_worker_off(tune_slot *slot, int core, const cpu_set_t *callers_cores) {
    int task = atomic_load(&slot->task);
    cpu_set_t current, wanted;
    if (sched_getaffinity(task, sizeof current, &current)) return;
    if (!CPU_EQUAL(&current, &slot->left_cores)) slot->given_cores = current;
    CPU_AND(&wanted, &slot->given_cores, callers_cores);
    CPU_OR(&wanted, &wanted, &current);
    if (CPU_COUNT(&wanted) >= slot->pool->threads) CPU_CLR(core, &wanted);
    if (!CPU_EQUAL(&wanted, &current)) sched_setaffinity(task, sizeof wanted, &wanted);
    slot->left_cores = wanted;
}

/* Linux often wakes a thread on its waker's core and takes milliseconds to move it, which halves
 * the speed of a short run. */
static void keep_workers_off_this_core(tune_pool *pool) {
    int core = sched_getcpu();
    if (core == pool->callers_core || core < 0 || pool->is_crowded) return;
    for (int thread = 1; thread < pool->started; thread++)
        if (!atomic_load(&pool->slots[thread].task)) return;
    pool->callers_core = core;
    cpu_set_t callers_cores;
    if (sched_getaffinity(0, sizeof callers_cores, &callers_cores)) return;
    for (int thread = 1; thread < pool->started; thread++)
        keep_worker_off(&pool->slots[thread], core, &callers_cores);
}

static void wake_workers(tune_pool *pool) {
    atomic_store(&pool->has_sleepers, 0);
    atomic_fetch_add(&pool->wakeups, 1);
    syscall(SYS_futex, &pool->wakeups, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* A wake-up that is missed costs time for one call, whose caller then does this share too. */
static void sleep_until_woken(tune_pool *pool, tune_slot *slot) {
    unsigned seen = atomic_load(&pool->wakeups);
    atomic_store(&pool->has_sleepers, 1);
    if (!atomic_load(&pool->stopping) && !has_chunks(atomic_load(&slot->share)))
        syscall(SYS_futex, &pool->wakeups, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
}

static void *serve(void *argument) {
    tune_slot *slot = argument;
    tune_pool *pool = slot->pool;
    int thread = (int)(slot - pool->slots);
    atomic_store(&slot->task, (int)syscall(SYS_gettid));
    set_float_mode(DEFAULT_FLOAT_MODE);
    tune_wait wait = {0, 0};
    while (!atomic_load_explicit(&pool->stopping, memory_order_relaxed)) {
        if (drain_share(pool, thread, thread))
            help_others(pool, thread);
        else if (keep_polling(pool, &wait))
            continue;
        else
            sleep_until_woken(pool, slot);
        wait = (tune_wait){0, 0};
    }
    return NULL;
}

static void run_shared(tune_pool *pool, const tune_call *call) {
    uint64_t chunks = chunk_count(pool, call->items), threads = (uint64_t)pool->threads, front = 0;
    atomic_store_explicit(&pool->unfinished_chunks, (unsigned)chunks, memory_order_relaxed);
    for (uint64_t thread = 0; thread < threads; thread++) {
        uint64_t back = ((thread + 1) * chunks + threads - 1) / threads;
        if (front == back) continue;
        pool->slots[thread].call = call;
        atomic_store_explicit(&pool->slots[thread].share, back << 32 | front, memory_order_release);
        front = back;
    }
    keep_workers_off_this_core(pool);
    if (atomic_load_explicit(&pool->has_sleepers, memory_order_relaxed)) wake_workers(pool);
    drain_share(pool, 0, 0);
    help_others(pool, 0);
    tune_wait wait = {0, 0};
    while (atomic_load_explicit(&pool->unfinished_chunks, memory_order_acquire))
        if (!keep_polling(pool, &wait)) nanosleep(&(struct timespec){0, 20000}, NULL);
}

TUNE_INTERNAL int tune_pool_reserve(tune_pool *pool, size_t scratch_bytes) {
    if (scratch_bytes <= pool->scratch_stride) return 0;
    if (scratch_bytes > SIZE_MAX / 2 / pool->threads) return -1;
    size_t stride = round_up(scratch_bytes, PAGE_BYTES);
    char *scratch = tune_allocate(stride * pool->threads);
    if (!scratch) return -1;
    tune_release(pool->scratch, pool->scratch_stride * pool->threads);
    pool->scratch = scratch;
    pool->scratch_stride = stride;
    return 0;
}

static size_t pool_bytes(int threads) { return sizeof(tune_pool) + threads * sizeof(tune_slot); }

/* Workers block signals, apart from their own faults, so handlers run on the program's threads. */
static void start_workers(tune_pool *pool) {
    cpu_set_t cores;
    pool->is_crowded = !sched_getaffinity(0, sizeof cores, &cores) && pool->threads > CPU_COUNT(&cores);
    pool->callers_core = -1;
    pool->forks = forks;
    /* A fork may have come in the middle of a call. */
    memset(pool->slots, 0, pool->threads * sizeof *pool->slots);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (pool->started = 1; pool->started < pool->threads; pool->started++) {
        tune_slot *slot = &pool->slots[pool->started];
        slot->pool = pool;
        if (pthread_create(&slot->thread, &attributes, serve, slot)) break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

TUNE_INTERNAL tune_pool *tune_pool_create(int threads) {
    tune_pool *pool = threads > 0 ? tune_allocate(pool_bytes(threads)) : NULL;
    if (!pool) return NULL;
    pool->threads = threads;
    start_workers(pool);
    if (pool->started == threads) return pool;
    tune_pool_destroy(pool);
    return NULL;
}

TUNE_INTERNAL void tune_pool_run(tune_pool *pool, const tune_call *calls, size_t count) {
    /* If some cannot start, the others take their shares. */
    if (pool->forks != forks) start_workers(pool);
    uint64_t callers_mode = float_mode();
    int is_default = (callers_mode & ~(uint64_t)FLOAT_STATUS_BITS) == DEFAULT_FLOAT_MODE;
    if (!is_default) set_float_mode(DEFAULT_FLOAT_MODE);
    for (const tune_call *call = calls; count--; call++) {
        if (call->items > 1 && pool->threads > 1)
            run_shared(pool, call);
        else if (call->items > 0)
            call->kernel(call->buffers, pool->scratch, 0, call->items);
    }
    if (!is_default) set_float_mode(callers_mode);
}

TUNE_INTERNAL void tune_pool_destroy(tune_pool *pool) {
    if (!pool) return;
    atomic_store(&pool->stopping, 1);
    wake_workers(pool);
    for (int thread = 1; thread < pool->started && pool->forks == forks; thread++)
        pthread_join(pool->slots[thread].thread, NULL);
    tune_release(pool->scratch, pool->scratch_stride * pool->threads);
    tune_release(pool, pool_bytes(pool->threads));
}

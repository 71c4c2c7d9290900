/* What other people's programs do around a library. Its argument names the case. `guest` multiplies
 * two vectors. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

enum { LENGTH = GUEST_OUTPUT_0_BYTES / sizeof(float), RUNS = 50, HANG_SECONDS = 60 };

static float a[LENGTH], b[LENGTH], expected[LENGTH];

static void run(guest *handle) {
    static _Thread_local float product[LENGTH];
    memset(product, 0xff, sizeof product);
    assert(handle && !guest_run(handle, (const void *[]){a, b}, (void *[]){product}));
    assert(!memcmp(product, expected, sizeof product));
}

static void in_child(void (*work)(guest *), guest *handle) {
    pid_t child = fork();
    if (!child) {
        alarm(HANG_SECONDS);
        work(handle);
        _exit(0);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

/* Confines every thread, or every thread but the first, or only looks. Returns how many threads
 * were allowed outside `cores`. */
enum { LOOK, CONFINE_ALL, CONFINE_WORKERS };
static int visit_threads(int action, const cpu_set_t *cores, int *count) {
    DIR *tasks = opendir("/proc/self/task");
    int outside = 0;
    *count = 0;
    for (struct dirent *entry; (entry = readdir(tasks));) {
        pid_t task = atoi(entry->d_name);
        cpu_set_t own;
        if (!task || (action == CONFINE_WORKERS && task == getpid())) continue;
        assert(!sched_getaffinity(task, sizeof own, &own));
        CPU_OR(&own, &own, cores);
        outside += !CPU_EQUAL(&own, cores);
        ++*count;
        if (action != LOOK) assert(!sched_setaffinity(task, sizeof *cores, cores));
    }
    closedir(tasks);
    return outside;
}

static void run_and_destroy(guest *handle) {
    run(handle);
    guest_destroy(handle);
}

static void create_first(guest *inherited) {
    guest *own = guest_create(4);
    run(own);
    guest_destroy(inherited);
    run_and_destroy(own);
}

static void run_on_four_threads(guest *handle) {
    run(handle);
    int threads;
    visit_threads(LOOK, &(cpu_set_t){0}, &threads);
    assert(threads == 4);
    in_child(run_and_destroy, handle);
    guest_destroy(handle);
}

static atomic_int is_over;

static void *keep_running(void *handle) {
    while (!is_over) run(handle);
    return NULL;
}

/* The library takes its lock in `create` and `destroy`, and this holds it for long enough to fork. */
static _Thread_local int dawdles;
int __real_pthread_mutex_unlock(pthread_mutex_t *);
int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex) {
    if (dawdles) usleep(1000);
    return __real_pthread_mutex_unlock(mutex);
}

static void *keep_creating(void *unused) {
    for (dawdles = 1; !is_over; usleep(200)) guest_destroy(guest_create(2));
    return unused;
}

static void forks(guest *handle) {
    run(handle);
    in_child(guest_destroy, handle);
    in_child(create_first, handle);
    in_child(run_on_four_threads, handle);
    pthread_t runner, creator;
    assert(!pthread_create(&runner, NULL, keep_running, handle));
    assert(!pthread_create(&creator, NULL, keep_creating, NULL));
    for (int round = 0; round < 10; round++)
        in_child(round % 2 ? create_first : run_and_destroy, handle);
    is_over = 1;
    assert(!pthread_join(runner, NULL) && !pthread_join(creator, NULL));
    run(handle);
}

static cpu_set_t all_cores, single_cores[2];

/* Runs from each of two cores in turn, while free to use all. */
static void wander(guest *handle) {
    for (int turn = 0; turn < 6; turn++) {
        assert(!sched_setaffinity(0, sizeof(cpu_set_t), &single_cores[turn % 2]));
        assert(!sched_setaffinity(0, sizeof all_cores, &all_cores));
        run(handle);
    }
}

static void affinity(guest *handle) {
    int threads, found = 0;
    assert(!sched_getaffinity(0, sizeof all_cores, &all_cores));
    for (int core = 0; core < CPU_SETSIZE && found < 2; core++)
        if (CPU_ISSET(core, &all_cores)) CPU_SET(core, &single_cores[found++]);
    for (int core = 0; core < 2; core++) {
        /* The second core is what the pool has left its worker, on a machine of two. */
        visit_threads(CONFINE_ALL, &all_cores, &threads);
        assert(!sched_setaffinity(0, sizeof(cpu_set_t), &single_cores[!core]));
        for (int i = 0; i < RUNS; i++) run(handle);
        visit_threads(CONFINE_ALL, &single_cores[core], &threads);
        for (int i = 0; i < RUNS; i++) run(handle);
        assert(!visit_threads(LOOK, &single_cores[core], &threads));
        in_child(wander, handle);
        assert(!visit_threads(LOOK, &single_cores[core], &threads));
    }
    visit_threads(CONFINE_ALL, &all_cores, &threads);
    guest *other = guest_create(2);
    visit_threads(CONFINE_WORKERS, &single_cores[0], &threads);
    wander(other);
    assert(!visit_threads(CONFINE_WORKERS, &single_cores[0], &threads) && threads == 2);
}

#ifdef __x86_64__
enum { FLUSH_TO_ZERO = 0x8040 };
#define float_mode() (__builtin_ia32_stmxcsr() & ~0x3fu)
#define set_float_mode __builtin_ia32_ldmxcsr
#else
enum { FLUSH_TO_ZERO = 1 << 24 };
#define float_mode __builtin_aarch64_get_fpcr
#define set_float_mode __builtin_aarch64_set_fpcr
#endif

static void float_modes(guest *early) {
    fesetround(FE_UPWARD);
    set_float_mode(float_mode() | FLUSH_TO_ZERO);
    feenableexcept(FE_UNDERFLOW);
    unsigned mode = float_mode();
    guest *late = guest_create(2);
    for (int i = 0; i < RUNS; i++) {
        run(i % 2 ? early : late);
        assert(float_mode() == mode);
    }
}

int main(int count, char **arguments) {
    assert(count == 2);
    alarm(2 * HANG_SECONDS);
    /* Half of the products are subnormal, and most are inexact. */
    for (int i = 0; i < LENGTH; i++) {
        a[i] = (float)(i + 1) / 3 * (i % 2 ? 1e-25f : 1);
        b[i] = 1e-20f / 7;
        expected[i] = a[i] * b[i];
    }
    if (!strcmp(arguments[1], "forks"))
        forks(guest_create(4));
    else if (!strcmp(arguments[1], "affinity"))
        affinity(guest_create(2));
    else
        float_modes(guest_create(2));
    return 0;
}

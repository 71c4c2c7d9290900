/* The CPU back end of a library. Its tables are tune_launches and tune_features, with the constants
 * TUNE_THREADS, TUNE_SCRATCH_BYTES, and, for the entry that needs most, TUNE_STAGING_BYTES and
 * TUNE_INPUTS. */

#if defined(__x86_64__)
#include <cpuid.h>

/* A vector feature counts only if the system also saves its registers. */
static int has_feature(const tune_feature *feature) {
    unsigned words[5] = {0}, unused, saved = 0;
    __get_cpuid_count(1, 0, &unused, &unused, &words[0], &unused);
    __get_cpuid_count(7, 0, &unused, &words[1], &words[2], &words[3]);
    __get_cpuid_count(7, 1, &words[4], &unused, &unused, &unused);
    if (words[0] & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    unsigned needed = !strncmp(feature->name, "avx512", 6) ? 0xe6
                      : !strncmp(feature->name, "avx", 3)  ? 0x06
                                                           : 0;
    return (saved & needed) == needed && words[feature->word] >> feature->bit & 1;
}
#else
#include <sys/auxv.h>

static int has_feature(const tune_feature *feature) {
    return getauxval(feature->word ? AT_HWCAP2 : AT_HWCAP) >> feature->bit & 1;
}
#endif

struct tune_backend {
    tune_pool *pool;
    const char *weights;
    char *arena;
    /* Holds copies of the inputs that an output would overwrite. */
    char *staging;
    char *kept[TUNE_ENTRIES];
    const void *inputs[TUNE_INPUTS + 1];
    tune_call calls[TUNE_STEPS + 1];
    void *buffers[TUNE_PLACES + 1];
#ifdef TUNE_FLOW
    tune_shapes shapes;
#endif
};

/* A file is mapped in small pages, and streaming weights through those misses the TLB every 4 KiB.
 * So handles share one copy of large weights in huge pages. */
static pthread_mutex_t weights_lock = PTHREAD_MUTEX_INITIALIZER;
static char *weights_copy;
static int weights_users;

static void take_lock(void) { pthread_mutex_lock(&weights_lock); }
static void drop_lock(void) { pthread_mutex_unlock(&weights_lock); }

/* Otherwise a child could inherit the lock from a thread that it does not have. */
__attribute__((constructor(101))) static void hold_lock_across_forks(void) {
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

static void copy_weights(void) {
    for (size_t done = 0; done < TUNE_WEIGHT_BYTES; done += HUGE_PAGE_BYTES) {
        size_t left = TUNE_WEIGHT_BYTES - done;
        size_t bytes = left < HUGE_PAGE_BYTES ? left : HUGE_PAGE_BYTES;
        memcpy(weights_copy + done, tune_weights + done, bytes);
#ifdef TUNE_SHARED
        /* The file's pages are read again if they are ever needed. */
        size_t page = (size_t)sysconf(_SC_PAGESIZE), start = (uintptr_t)(tune_weights + done);
        size_t first = round_up(start, page), end = (start + bytes) / page * page;
        if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
#endif
    }
}

static const char *acquire_weights(void) {
    take_lock();
    if (!weights_users++ && TUNE_WEIGHT_BYTES >= HUGE_PAGE_BYTES) {
        weights_copy = tune_allocate(TUNE_WEIGHT_BYTES);
        if (weights_copy) copy_weights();
    }
    const char *weights = weights_copy ? weights_copy : (const char *)tune_weights;
    drop_lock();
    return weights;
}

static void release_weights(void) {
    take_lock();
    if (!--weights_users) {
        tune_release(weights_copy, TUNE_WEIGHT_BYTES);
        weights_copy = NULL;
    }
    drop_lock();
}

static void backend_close(tune_backend *backend) {
    tune_pool_destroy(backend->pool);
    for (int entry = 0; entry < TUNE_ENTRIES; entry++)
        tune_release(backend->kept[entry], tune_entries[entry].kept_bytes);
    tune_release(backend->staging, TUNE_STAGING_BYTES);
    tune_release(backend->arena, TUNE_ARENA_BYTES);
    release_weights();
    free(backend);
}

static int acquire_resources(tune_backend *backend, int threads, char *error) {
    backend->weights = acquire_weights();
    backend->pool = tune_pool_create(threads);
    if (!backend->pool) return TUNE_FAIL(error, "cannot start %d threads", threads);
    backend->arena = tune_allocate(TUNE_ARENA_BYTES);
    backend->staging = tune_allocate(TUNE_STAGING_BYTES);
    if (!backend->arena || !backend->staging ||
        tune_pool_reserve(backend->pool, TUNE_SCRATCH_BYTES))
        return TUNE_FAIL(error, "out of memory");
    return 0;
}

static int check_processor(char *error) {
    for (const tune_feature *feature = tune_features; feature->name; feature++)
        if (!has_feature(feature))
            return TUNE_FAIL(error, "this CPU lacks %s, which the library was built to use",
                             feature->name);
    return 0;
}

static tune_backend *backend_open(int threads, char *error) {
    if (check_processor(error)) return NULL;
    tune_backend *backend = calloc(1, sizeof *backend);
    if (!backend) {
        (void)TUNE_FAIL(error, "out of memory");
        return NULL;
    }
    for (size_t step = 0; step < TUNE_STEPS; step++) {
        backend->calls[step] = tune_launches[step];
        backend->calls[step].buffers = &backend->buffers[tune_steps[step].first_place];
    }
    if (!acquire_resources(backend, threads ? threads : TUNE_THREADS, error)) return backend;
    backend_close(backend);
    return NULL;
}

/* What the places of one entry refer to. */
struct tune_frame {
    char *regions[TUNE_INPUT];
    const void *const *inputs;
    void *const *outputs;
    const long long *symbols;
};

static void *address_of(const tune_frame *frame, tune_place place) {
    if (place.region == TUNE_INPUT) return (void *)frame->inputs[place.at];
    if (place.region == TUNE_OUTPUT) return frame->outputs[place.at];
    if (place.region == TUNE_SIZE) return (void *)(intptr_t)size_value(place.at, frame->symbols);
    return frame->regions[place.region] + place.at;
}

static void bind_steps(tune_backend *backend, const tune_frame *frame, size_t first, size_t end) {
    for (size_t i = tune_steps[first].first_place; i < tune_steps[end].first_place; i++) {
        void *address = address_of(frame, tune_places[i]);
        /* Writing an unchanged address would take its line from the other threads' caches. */
        if (backend->buffers[i] != address) backend->buffers[i] = address;
    }
}

static int backend_prepare(tune_backend *backend, int index, const void *const *constants,
                           char *error) {
    const tune_entry *entry = &tune_entries[index];
    if (!backend->kept[index]) backend->kept[index] = tune_allocate(entry->kept_bytes);
    char *setup = backend->kept[index] ? tune_allocate(entry->setup_bytes) : NULL;
    if (!setup) return TUNE_FAIL(error, "out of memory");
    tune_frame frame = {
        {(char *)backend->weights, backend->arena, backend->kept[index], setup}, NULL, NULL, NULL};
    for (uint32_t i = 0; i < entry->constants; i++)
        memcpy(address_of(&frame, entry->constant_places[i]), constants[i],
               entry->constant_bytes[i]);
    bind_steps(backend, &frame, entry->first_prepare, entry->first_run);
    tune_pool_run(backend->pool, &backend->calls[entry->first_prepare],
                  entry->first_run - entry->first_prepare);
    tune_release(setup, entry->setup_bytes);
    return 0;
}

static void stage_inputs(tune_backend *backend, int index, const void *const *inputs,
                         const tune_spans *written) {
    const tune_entry *entry = backend_entry(backend, index);
    char *staging = backend->staging;
    for (uint32_t i = 0; i < entry->inputs; i++) {
        size_t bytes = entry->input_bytes[i];
        int overwritten = is_overwritten(written, inputs[i], bytes);
        /* A load that is clamped into an empty input still needs memory. */
        backend->inputs[i] = overwritten ? memcpy(staging, inputs[i], bytes) : bytes ? inputs[i] : staging;
        staging += round_up(tune_entries[index].input_bytes[i], 64);
    }
}

static int backend_execute(tune_backend *backend, int index, const void *const *inputs,
                           void *const *outputs, const tune_spans *written, double *layer_seconds,
                           char *error) {
    (void)error;
    const tune_entry *entry = &tune_entries[index];
    stage_inputs(backend, index, inputs, written);
    tune_frame frame = {
        {(char *)backend->weights, backend->arena, backend->kept[index]}, backend->inputs, outputs, NULL};
#ifdef TUNE_FLOW
    frame.symbols = backend->shapes.symbols;
    /* A branch that is not taken counts nothing. */
    memset(backend->kept[0], 0, TUNE_TALLIES * sizeof(uint32_t));
    return run_flow(backend, &frame, layer_seconds, error);
#endif
    bind_steps(backend, &frame, entry->first_run, entry->end);
    if (!layer_seconds) {
        tune_pool_run(backend->pool, &backend->calls[entry->first_run],
                      entry->end - entry->first_run);
        return 0;
    }
    int64_t before = now_nanoseconds();
    for (uint32_t step = entry->first_run; step < entry->end; step++) {
        tune_pool_run(backend->pool, &backend->calls[step], 1);
        int64_t after = now_nanoseconds();
        layer_seconds[tune_steps[step].layer] += (double)(after - before) * 1e-9;
        before = after;
    }
    return 0;
}

static int backend_read_tallies(tune_backend *backend, uint32_t *tallies, char *error) {
    (void)error;
    memcpy(tallies, backend->kept[0], TUNE_TALLIES * sizeof *tallies);
    return 0;
}

#ifdef TUNE_FLOW
static int backend_launch(tune_backend *backend, const tune_frame *frame, uint32_t step,
                          const long long *work, double *seconds, char *error) {
    (void)error;
    bind_steps(backend, frame, step, step + 1);
    if (backend->calls[step].items != work[0]) backend->calls[step].items = work[0];
    int64_t before = seconds ? now_nanoseconds() : 0;
    tune_pool_run(backend->pool, &backend->calls[step], 1);
    if (seconds) *seconds += (double)(now_nanoseconds() - before) * 1e-9;
    return 0;
}

static int backend_copy(tune_backend *backend, const tune_frame *frame, const tune_action *copy,
                        size_t offset, size_t bytes, char *error) {
    (void)backend, (void)error;
    memmove((char *)address_of(frame, copy->to) + offset, address_of(frame, copy->from), bytes);
    return 0;
}

static int backend_read(tune_backend *backend, const tune_frame *frame, tune_place from,
                        int32_t *value, char *error) {
    (void)backend, (void)error;
    memcpy(value, address_of(frame, from), sizeof *value);
    return 0;
}
#endif

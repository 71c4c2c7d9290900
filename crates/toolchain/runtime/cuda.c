/* The CUDA back end of a library. It opens the driver at run time and needs nothing else of CUDA.
 * Its tables are tune_launches, tune_uploads and tune_images, with the constants TUNE_MODULES,
 * TUNE_ARCH, and, for the entry that needs most, TUNE_STAGING_BYTES, TUNE_PORTS and TUNE_ARGUMENTS. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

typedef unsigned long long device_address;

/* The signatures are those of cuda.h from CUDA 11.4 on, with each handle as a plain pointer. */
#define DRIVER_FUNCTIONS(F)                                                                        \
    F(cuInit, unsigned)                                                                            \
    F(cuGetErrorString, int, const char **)                                                        \
    F(cuDeviceGet, int *, int)                                                                     \
    F(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    F(cuDevicePrimaryCtxRelease_v2, int)                                                           \
    F(cuCtxPushCurrent_v2, void *)                                                                 \
    F(cuCtxPopCurrent_v2, void **)                                                                 \
    F(cuModuleLoadData, void **, const void *)                                                     \
    F(cuModuleGetFunction, void **, void *, const char *)                                          \
    F(cuFuncSetAttribute, void *, int, int)                                                        \
    F(cuModuleUnload, void *)                                                                      \
    F(cuMemAlloc_v2, device_address *, size_t)                                                     \
    F(cuMemFree_v2, device_address)                                                                \
    F(cuMemcpyHtoDAsync_v2, device_address, const void *, size_t, void *)                          \
    F(cuMemcpyDtoHAsync_v2, void *, device_address, size_t, void *)                                \
    F(cuMemcpyDtoDAsync_v2, device_address, device_address, size_t, void *)                        \
    F(cuStreamCreate, void **, unsigned)                                                           \
    F(cuStreamSynchronize, void *)                                                                 \
    F(cuStreamDestroy_v2, void *)                                                                  \
    F(cuStreamBeginCapture_v2, void *, int)                                                        \
    F(cuStreamEndCapture, void *, void **)                                                         \
    F(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                            \
    F(cuGraphLaunch, void *, void *)                                                               \
    F(cuGraphDestroy, void *)                                                                      \
    F(cuGraphExecDestroy, void *)                                                                  \
    F(cuEventCreate, void **, unsigned)                                                            \
    F(cuEventRecord, void *, void *)                                                               \
    F(cuEventElapsedTime, float *, void *, void *)                                                 \
    F(cuEventDestroy_v2, void *)                                                                   \
    F(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, void *, void **, void **)

enum { STREAM_NON_BLOCKING = 1, CAPTURE_THREAD_LOCAL = 1, MAX_DYNAMIC_SHARED_BYTES = 8 };
enum { ERROR_NOT_INITIALIZED = 3, ERROR_INVALID_IMAGE = 200, ERROR_NO_BINARY_FOR_GPU = 209 };

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct { DRIVER_FUNCTIONS(DECLARE) } driver;
static const char *driver_failure;
static pthread_once_t driver_once = PTHREAD_ONCE_INIT;
/* The process that first used the driver. In a child that it forks, the driver's threads are gone
 * and its locks may be held, so nothing calls the driver there. */
static _Atomic pid_t driver_process;

#define FORK_ADVICE "CUDA does not survive fork; fork before using it, or exec in the child"

static int check_process(char *error) {
    pid_t first = 0, own = getpid();
    if (atomic_compare_exchange_strong(&driver_process, &first, own) || first == own) return 0;
    return TUNE_FAIL(error, "%s", driver_failure ? driver_failure : FORK_ADVICE);
}

static void load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        driver_failure = "the CUDA driver (libcuda.so.1) is not installed";
        return;
    }
#define RESOLVE(name, ...)                                                                         \
    if (!(*(void **)&driver.name = dlsym(library, #name)))                                         \
        driver_failure = "the CUDA driver lacks " #name ": CUDA 11.4 is the oldest supported";
    DRIVER_FUNCTIONS(RESOLVE)
}

static int check_status(int status, const char *function, char *error) {
    if (!status) return 0;
    if (status == ERROR_NOT_INITIALIZED)
        return TUNE_FAIL(error, "%s failed with error %d: the driver cannot start. " FORK_ADVICE,
                         function, status);
    if (status == ERROR_NO_BINARY_FOR_GPU)
        return TUNE_FAIL(error, "the library was built for sm_%d, which this GPU is not", TUNE_ARCH);
    if (status == ERROR_INVALID_IMAGE)
        return TUNE_FAIL(error, "the CUDA driver refuses the library's code for sm_%d; it may be "
                                "older than the NVRTC that compiled it", TUNE_ARCH);
    const char *cause = NULL;
    driver.cuGetErrorString(status, &cause);
    return TUNE_FAIL(error, "%s failed with error %d: %s", function, status,
                     cause ? cause : "unknown error");
}

/* Is 0, or writes to the variable error and is -1. */
#define DRIVER(name, ...) check_status(driver.name(__VA_ARGS__), #name, error)

struct tune_backend {
    int device;
    void *context, *stream;
    void *modules[TUNE_MODULES + 1], *functions[TUNE_STEPS + 1];
    /* Staging holds an entry's inputs and then its outputs. */
    device_address arena, staging, kept[TUNE_ENTRIES];
    /* Each entry's steps on the staging buffers, which one call to the driver replays. */
    void *graphs[TUNE_ENTRIES];
#ifdef TUNE_FLOW
    tune_shapes shapes;
#endif
};

/* What the places of one entry refer to. */
struct tune_frame {
    device_address regions[TUNE_INPUT], inputs[TUNE_PORTS + 1], outputs[TUNE_PORTS + 1];
    const long long *symbols;
    void *stream;
};

/* Takes the next piece of staging, aligned as the driver's own allocations are. */
static device_address stage(device_address *next, size_t bytes) {
    device_address start = *next;
    *next += (bytes + 255) / 256 * 256;
    return start;
}

static tune_frame staged_frame(const tune_backend *backend, int index) {
    const tune_entry *entry = &tune_entries[index];
    tune_frame frame = {{0, backend->arena, backend->kept[index]}, {0}, {0}, NULL, backend->stream};
#ifdef TUNE_FLOW
    frame.symbols = backend->shapes.symbols;
#endif
    device_address next = backend->staging;
    for (uint32_t i = 0; i < entry->inputs; i++) frame.inputs[i] = stage(&next, entry->input_bytes[i]);
    for (uint32_t i = 0; i < entry->outputs; i++)
        frame.outputs[i] = stage(&next, entry->output_bytes[i]);
    return frame;
}

static device_address address_of(const tune_frame *frame, tune_place place) {
    if (place.region == TUNE_INPUT) return frame->inputs[place.at];
    if (place.region == TUNE_OUTPUT) return frame->outputs[place.at];
    if (place.region == TUNE_SIZE) return (device_address)size_value(place.at, frame->symbols);
    return frame->regions[place.region] + place.at;
}

static int launch_step(tune_backend *backend, const tune_frame *frame, uint32_t step,
                       const unsigned *grid, char *error) {
    device_address addresses[TUNE_ARGUMENTS + 1];
    void *arguments[TUNE_ARGUMENTS + 1];
    for (uint32_t i = 0; i < tune_steps[step].place_count; i++) {
        addresses[i] = address_of(frame, tune_places[tune_steps[step].first_place + i]);
        arguments[i] = &addresses[i];
    }
    const unsigned *block = tune_launches[step].block;
    return DRIVER(cuLaunchKernel, backend->functions[step], grid[0], grid[1], grid[2], block[0],
                  block[1], block[2], tune_launches[step].shared_bytes, frame->stream, arguments, NULL);
}

static int launch_steps(tune_backend *backend, const tune_frame *frame, uint32_t first, uint32_t end,
                        char *error) {
    for (uint32_t step = first; step < end; step++)
        if (launch_step(backend, frame, step, tune_launches[step].grid, error)) return -1;
    return 0;
}

/* Every call makes the context current and restores the caller's, so any thread may make it. */
static int enter(tune_backend *backend, char *error) {
    return check_process(error) ? -1 : DRIVER(cuCtxPushCurrent_v2, backend->context);
}

static int leave(int status) {
    void *context;
    driver.cuCtxPopCurrent_v2(&context);
    return status;
}

static int allocate(device_address *address, size_t bytes, char *error) {
    return bytes && !*address ? DRIVER(cuMemAlloc_v2, address, bytes) : 0;
}

static void release(device_address address) {
    if (address) driver.cuMemFree_v2(address);
}

static int upload(tune_backend *backend, device_address to, const void *from, size_t bytes,
                  char *error) {
    return bytes ? DRIVER(cuMemcpyHtoDAsync_v2, to, from, bytes, backend->stream) : 0;
}

static void backend_close(tune_backend *backend) {
    char error[TUNE_ERROR_BYTES];
    if (backend->context && !enter(backend, error)) {
        for (int entry = 0; entry < TUNE_ENTRIES; entry++) {
            if (backend->graphs[entry]) driver.cuGraphExecDestroy(backend->graphs[entry]);
            release(backend->kept[entry]);
        }
        release(backend->staging);
        release(backend->arena);
        for (int module = 0; module < TUNE_MODULES; module++)
            if (backend->modules[module]) driver.cuModuleUnload(backend->modules[module]);
        if (backend->stream) driver.cuStreamDestroy_v2(backend->stream);
        leave(0);
    }
    if (backend->context && !check_process(error)) driver.cuDevicePrimaryCtxRelease_v2(backend->device);
    free(backend);
}

static int acquire_resources(tune_backend *backend, char *error) {
    for (int module = 0; module < TUNE_MODULES; module++)
        if (DRIVER(cuModuleLoadData, &backend->modules[module], tune_images[module])) return -1;
    for (int step = 0; step < TUNE_STEPS; step++)
        if (DRIVER(cuModuleGetFunction, &backend->functions[step],
                   backend->modules[tune_launches[step].module], tune_launches[step].symbol) ||
            (tune_launches[step].shared_bytes &&
             DRIVER(cuFuncSetAttribute, backend->functions[step], MAX_DYNAMIC_SHARED_BYTES,
                    (int)tune_launches[step].shared_bytes)))
            return -1;
    return DRIVER(cuStreamCreate, &backend->stream, STREAM_NON_BLOCKING) ||
           allocate(&backend->arena, TUNE_ARENA_BYTES, error) ||
           allocate(&backend->staging, TUNE_STAGING_BYTES, error);
}

static tune_backend *backend_open(int threads, char *error) {
    (void)threads;
    if (check_process(error)) return NULL;
    pthread_once(&driver_once, load_driver);
    tune_backend *backend = driver_failure ? NULL : calloc(1, sizeof *backend);
    if (!backend) {
        (void)TUNE_FAIL(error, "%s", driver_failure ? driver_failure : "out of memory");
        return NULL;
    }
    if (DRIVER(cuInit, 0) || DRIVER(cuDeviceGet, &backend->device, 0) ||
        DRIVER(cuDevicePrimaryCtxRetain, &backend->context, backend->device) ||
        enter(backend, error) || leave(acquire_resources(backend, error))) {
        backend_close(backend);
        return NULL;
    }
    return backend;
}

static int capture_graph(tune_backend *backend, int index, const tune_frame *frame, char *error) {
    const tune_entry *entry = &tune_entries[index];
#ifdef TUNE_FLOW
    /* A graph has fixed sizes and no branches. */
    return 0;
#endif
    if (backend->graphs[index] || entry->first_run == entry->end) return 0;
    if (DRIVER(cuStreamBeginCapture_v2, backend->stream, CAPTURE_THREAD_LOCAL)) return -1;
    void *recorded = NULL;
    int failed = launch_steps(backend, frame, entry->first_run, entry->end, error);
    int ended = driver.cuStreamEndCapture(backend->stream, &recorded);
    failed = failed || check_status(ended, "cuStreamEndCapture", error) ||
             DRIVER(cuGraphInstantiateWithFlags, &backend->graphs[index], recorded, 0);
    if (recorded) driver.cuGraphDestroy(recorded);
    return failed;
}

/* Runs the prepare steps, each after the uploads that it reads. The stream keeps that order, so a
 * layer's raw weights can take the place of the last one's. */
static int prepare_steps(tune_backend *backend, int index, const tune_frame *frame, char *error) {
    const tune_entry *entry = &tune_entries[index];
    uint32_t step = entry->first_prepare;
    for (const tune_upload *next = tune_uploads; next->entry >= 0; next++) {
        if (next->entry != index) continue;
        uint32_t turn = entry->first_prepare + next->before;
        if (launch_steps(backend, frame, step, turn, error) ||
            upload(backend, address_of(frame, next->to), tune_weights + next->from, next->bytes, error))
            return -1;
        step = turn;
    }
    return launch_steps(backend, frame, step, entry->first_run, error);
}

/* A Jetson's GPU shares the CPU's memory, so the pages of the file go back to the system. They are
 * read again if another handle needs them. */
static void page_out_weights(void) {
    enum { PAGE_OUT = 21 }; /* MADV_PAGEOUT, which older headers lack and older kernels refuse. */
    size_t skipped = -(uintptr_t)tune_weights % (size_t)sysconf(_SC_PAGESIZE);
    int is_jetson = TUNE_ARCH == 72 || TUNE_ARCH == 87;
    if (is_jetson && TUNE_WEIGHT_BYTES > skipped)
        madvise((void *)(tune_weights + skipped), TUNE_WEIGHT_BYTES - skipped, PAGE_OUT);
}

static int backend_prepare(tune_backend *backend, int index, const void *const *constants,
                           char *error) {
    const tune_entry *entry = &tune_entries[index];
    if (enter(backend, error)) return -1;
    int failed = allocate(&backend->kept[index], entry->kept_bytes, error);
    tune_frame frame = staged_frame(backend, index);
    failed = failed || allocate(&frame.regions[TUNE_SETUP], entry->setup_bytes, error);
    for (uint32_t i = 0; i < entry->constants && !failed; i++)
        failed = upload(backend, address_of(&frame, entry->constant_places[i]), constants[i],
                        entry->constant_bytes[i], error);
    failed = failed || prepare_steps(backend, index, &frame, error) ||
             DRIVER(cuStreamSynchronize, backend->stream) ||
             capture_graph(backend, index, &frame, error);
    release(frame.regions[TUNE_SETUP]);
    page_out_weights();
    return leave(-failed);
}

/* Launches the steps one by one with an event after each, so a short one's time is mostly launch. */
static int profile_steps(tune_backend *backend, const tune_entry *entry, const tune_frame *frame,
                         double *layer_seconds, char *error) {
    void *events[TUNE_STEPS + 1] = {0};
    int failed = 0;
    for (uint32_t step = entry->first_run; step <= entry->end && !failed; step++)
        failed = DRIVER(cuEventCreate, &events[step], 0);
    for (uint32_t step = entry->first_run; step <= entry->end && !failed; step++)
        failed = DRIVER(cuEventRecord, events[step], backend->stream) ||
                 launch_steps(backend, frame, step, step + (step < entry->end), error);
    failed = failed || DRIVER(cuStreamSynchronize, backend->stream);
    for (uint32_t step = entry->first_run; step < entry->end && !failed; step++) {
        float milliseconds = 0;
        failed = DRIVER(cuEventElapsedTime, &milliseconds, events[step], events[step + 1]);
        layer_seconds[tune_steps[step].layer] += milliseconds * 1e-3;
    }
    for (uint32_t step = entry->first_run; step <= entry->end; step++)
        if (events[step]) driver.cuEventDestroy_v2(events[step]);
    return failed;
}

/* What the run that has just been enqueued writes to an output. */
static size_t written_bytes(const tune_frame *frame, const tune_entry *entry, uint32_t output) {
#ifdef TUNE_FLOW
    return (size_t)size_value(tune_ports[entry->inputs + output].bytes, frame->symbols);
#endif
    (void)frame;
    return entry->output_bytes[output];
}

#ifdef TUNE_FLOW
/* A branch that is not taken counts no clamped indices. */
static int begin_flow(tune_backend *backend, const tune_frame *frame, double *layer_seconds,
                      char *error) {
    static const uint32_t zeros[TUNE_TALLIES + 1];
    return (TUNE_TALLIES && DRIVER(cuMemcpyHtoDAsync_v2, backend->kept[0], zeros,
                                   TUNE_TALLIES * sizeof *zeros, frame->stream)) ||
           run_flow(backend, frame, layer_seconds, error);
}

static int backend_launch(tune_backend *backend, const tune_frame *frame, uint32_t step,
                          const long long *work, double *seconds, char *error) {
    const unsigned grid[3] = {(unsigned)work[0], (unsigned)work[1], (unsigned)work[2]};
    if (!seconds) return launch_step(backend, frame, step, grid, error);
    void *events[2] = {0};
    float milliseconds = 0;
    int failed = DRIVER(cuEventCreate, &events[0], 0) || DRIVER(cuEventCreate, &events[1], 0) ||
                 DRIVER(cuEventRecord, events[0], frame->stream) ||
                 launch_step(backend, frame, step, grid, error) ||
                 DRIVER(cuEventRecord, events[1], frame->stream) ||
                 DRIVER(cuStreamSynchronize, frame->stream) ||
                 DRIVER(cuEventElapsedTime, &milliseconds, events[0], events[1]);
    for (int i = 0; i < 2; i++)
        if (events[i]) driver.cuEventDestroy_v2(events[i]);
    *seconds += milliseconds * 1e-3;
    return failed;
}

static int backend_copy(tune_backend *backend, const tune_frame *frame, const tune_action *copy,
                        size_t offset, size_t bytes, char *error) {
    (void)backend;
    return DRIVER(cuMemcpyDtoDAsync_v2, address_of(frame, copy->to) + offset,
                  address_of(frame, copy->from), bytes, frame->stream);
}

static int backend_read(tune_backend *backend, const tune_frame *frame, tune_place from,
                        int32_t *value, char *error) {
    (void)backend;
    return DRIVER(cuMemcpyDtoHAsync_v2, value, address_of(frame, from), sizeof *value, frame->stream) ||
           DRIVER(cuStreamSynchronize, frame->stream);
}
#endif

static int backend_execute(tune_backend *backend, int index, const void *const *inputs,
                           void *const *outputs, const tune_spans *written, double *layer_seconds,
                           char *error) {
    (void)written;
    const tune_entry *entry = backend_entry(backend, index);
    tune_frame frame = staged_frame(backend, index);
    if (enter(backend, error)) return -1;
    int failed = 0;
    for (uint32_t i = 0; i < entry->inputs && !failed; i++)
        failed = upload(backend, frame.inputs[i], inputs[i], entry->input_bytes[i], error);
#ifdef TUNE_FLOW
    failed = failed || begin_flow(backend, &frame, layer_seconds, error);
#else
    if (layer_seconds)
        failed = failed || profile_steps(backend, entry, &frame, layer_seconds, error);
    else if (backend->graphs[index])
        failed = failed || DRIVER(cuGraphLaunch, backend->graphs[index], backend->stream);
#endif
    for (uint32_t i = 0; i < entry->outputs && !failed; i++) {
        size_t bytes = written_bytes(&frame, entry, i);
        failed = bytes &&
                 DRIVER(cuMemcpyDtoHAsync_v2, outputs[i], frame.outputs[i], bytes, backend->stream);
    }
    /* Copies of the caller's inputs may still be on their way. */
    if (failed) driver.cuStreamSynchronize(backend->stream);
    return leave(-(failed || DRIVER(cuStreamSynchronize, backend->stream)));
}

static int backend_read_tallies(tune_backend *backend, uint32_t *tallies, char *error) {
    if (enter(backend, error)) return -1;
    size_t bytes = TUNE_TALLIES * sizeof *tallies;
    return leave(-(DRIVER(cuMemcpyDtoHAsync_v2, tallies, backend->kept[0], bytes, backend->stream) ||
                   DRIVER(cuStreamSynchronize, backend->stream)));
}

/* Enqueues a run on the caller's device buffers. Kernels load 16 bytes at a time and never alias, so
 * a buffer that is not so aligned, or an input that an output overwrites, goes through staging. */
static int enqueue(tune_backend *backend, int index, const void *const *inputs, void *const *outputs,
                   const tune_spans *written, void *stream, char *error) {
    const tune_entry *entry = backend_entry(backend, index);
    tune_frame frame = staged_frame(backend, index);
    frame.stream = stream;
    if (enter(backend, error)) return -1;
    int failed = 0;
    for (uint32_t i = 0; i < entry->inputs && !failed; i++) {
        device_address given = (uintptr_t)inputs[i];
        size_t bytes = entry->input_bytes[i];
        int staged = given % 16 != 0 || is_overwritten(written, inputs[i], bytes);
        if (staged && bytes)
            failed = DRIVER(cuMemcpyDtoDAsync_v2, frame.inputs[i], given, bytes, stream);
        else if (bytes)
            frame.inputs[i] = given;
    }
    for (uint32_t i = 0; i < entry->outputs; i++)
        if ((uintptr_t)outputs[i] % 16 == 0) frame.outputs[i] = (uintptr_t)outputs[i];
#ifdef TUNE_FLOW
    failed = failed || begin_flow(backend, &frame, NULL, error);
#else
    failed = failed || launch_steps(backend, &frame, entry->first_run, entry->end, error);
#endif
    for (uint32_t i = 0; i < entry->outputs && !failed; i++) {
        size_t bytes = written_bytes(&frame, entry, i);
        if (frame.outputs[i] != (uintptr_t)outputs[i] && bytes)
            failed = DRIVER(cuMemcpyDtoDAsync_v2, (uintptr_t)outputs[i], frame.outputs[i], bytes, stream);
    }
    return leave(-failed);
}

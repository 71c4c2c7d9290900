/* What every library does whatever it runs on: handles, checks of arguments, and errors. */

typedef struct {
    tune_backend *backend;
    tune_spans written;
    char prepared[TUNE_ENTRIES], has_run;
    uint32_t tallies[TUNE_TALLIES + 1];
    char error[TUNE_ERROR_BYTES];
} tune_handle;

static _Thread_local char creation_failure[TUNE_ERROR_BYTES];

static void destroy_handle(tune_handle *handle) {
    if (!handle) return;
    if (handle->backend) backend_close(handle->backend);
    free(handle->written.spans);
    free(handle);
}

static size_t most_outputs(void) {
    size_t most = 1;
    for (int entry = 0; entry < TUNE_ENTRIES; entry++)
        if (tune_entries[entry].outputs > most) most = tune_entries[entry].outputs;
    return most;
}

static int open_handle(tune_handle *handle, int threads) {
    if (!handle || !(handle->written.spans = calloc(most_outputs(), sizeof(tune_span))))
        return TUNE_FAIL(creation_failure, "out of memory");
    if (threads < 0) return TUNE_FAIL(creation_failure, "the thread count is %d", threads);
    handle->backend = backend_open(threads, creation_failure);
    if (!handle->backend) return -1;
#ifdef TUNE_FLOW
    open_shapes(&handle->backend->shapes);
#endif
    for (int entry = 0; entry < TUNE_ENTRIES; entry++) {
        if (tune_entries[entry].constants) continue;
        if (backend_prepare(handle->backend, entry, NULL, creation_failure)) return -1;
        handle->prepared[entry] = 1;
    }
    return 0;
}

static tune_handle *create_handle(int threads) {
    tune_handle *handle = calloc(1, sizeof *handle);
    if (!open_handle(handle, threads)) return handle;
    destroy_handle(handle);
    return NULL;
}

static const char *last_error_of(const tune_handle *handle) {
    return handle ? handle->error : creation_failure;
}

static int check_buffers(tune_handle *handle, const char *kind, const void *const *buffers,
                         uint32_t count, const size_t *bytes) {
    for (uint32_t i = 0; i < count; i++)
        if (!buffers || (!buffers[i] && bytes[i]))
            return TUNE_FAIL(handle->error, "%s %u is NULL", kind, i);
    return 0;
}

__attribute__((noinline))
static int set_handle_constants(tune_handle *handle, int index, const void *const *constants) {
    const tune_entry *entry = &tune_entries[index];
    if (!handle) return -1;
    if (check_buffers(handle, "constant", constants, entry->constants, entry->constant_bytes))
        return -1;
    if (entry->constants) {
        /* A child that is forked meanwhile must not run on half of them. */
        handle->prepared[index] = 0;
        handle->prepared[index] =
            !backend_prepare(handle->backend, index, constants, handle->error);
    }
    return handle->prepared[index] ? 0 : -1;
}

#ifdef TUNE_FLOW
static int set_handle_shapes(tune_handle *handle, const int64_t *const *shapes) {
    if (!handle) return -1;
    /* Other outputs may be empty now. */
    handle->written.entry = NULL;
    return set_shapes(&handle->backend->shapes, shapes, handle->error);
}
#endif

static int check_run_arguments(tune_handle *handle, int index, const void *const *inputs,
                               void *const *outputs) {
    if (!handle) return -1;
    const tune_entry *entry = backend_entry(handle->backend, index);
    const size_t *bytes = entry->output_bytes;
#ifdef TUNE_FLOW
    if (!handle->backend->shapes.are_set)
        return TUNE_FAIL(handle->error, "the inputs' shapes are not set: call set_shapes first");
#endif
    if (!handle->prepared[index])
        return TUNE_FAIL(handle->error, "the constants are not set: call set_constants first");
    if (check_buffers(handle, "input", inputs, entry->inputs, entry->input_bytes) ||
        check_buffers(handle, "output", (const void *const *)outputs, entry->outputs, bytes))
        return -1;
    cover_outputs(&handle->written, entry, outputs);
    if (check_outputs_apart(&handle->written, handle->error)) return -1;
    handle->has_run = 1;
    return 0;
}

/* Every entry point calls it, and there may be thousands. */
__attribute__((noinline))
static int run_entry(tune_handle *handle, int index, const void *const *inputs,
                     void *const *outputs, double *layer_seconds) {
    if (check_run_arguments(handle, index, inputs, outputs)) return -1;
    if (layer_seconds) memset(layer_seconds, 0, tune_entries[index].layers * sizeof(double));
    return backend_execute(handle->backend, index, inputs, outputs, &handle->written, layer_seconds,
                           handle->error);
}

static long count_clamped_indices(tune_handle *handle) {
    if (!handle) return -1;
    if (!TUNE_TALLIES || !handle->has_run) return 0;
    if (backend_read_tallies(handle->backend, handle->tallies, handle->error)) return -1;
    long count = 0;
    for (long i = 0; i < TUNE_TALLIES; i++) count += handle->tallies[i];
    return count;
}

/* The Vulkan back end of a library. Each place has a buffer of its own. Its tables are tune_slots,
 * tune_kernels and tune_launches, and tune_uploads, with the constants TUNE_SLOTS, TUNE_FIRST_SETUP_SLOT,
 * TUNE_KERNELS, TUNE_BLOCK_THREADS and TUNE_SHARED_BYTES. */

struct tune_backend {
    tune_gpu *gpu;
    tune_heap *heap;
    tune_range buffers[TUNE_SLOTS + 1];
    tune_gpu_kernel kernels[TUNE_KERNELS + 1];
    tune_binding bindings[TUNE_STEPS + 1];
#ifdef TUNE_FLOW
    tune_shapes shapes;
#endif
};

struct tune_frame {
    int entry;
    const long long *symbols;
};

/* The start of a place's buffer. Only kept memory is an entry's own. */
static tune_range range_of(const tune_backend *backend, int entry, tune_place place, size_t bytes) {
    size_t low = 0, high = TUNE_SLOTS;
    tune_slot_key key = {place.region == TUNE_SETUP, place.region, place.region == TUNE_KEPT ? (size_t)entry : 0, place.at};
    while (high - low > 1) {
        size_t middle = (low + high) / 2, part = 0;
        while (part < 3 && tune_slots[middle].key[part] == key[part]) part++;
        *(tune_slots[middle].key[part] <= key[part] ? &low : &high) = middle;
    }
    return (tune_range){backend->buffers[low].buffer, 0, bytes == SIZE_MAX ? backend->buffers[low].bytes : bytes};
}

static void write_place(tune_backend *backend, int entry, tune_place to, const void *from, size_t bytes) {
    tune_range range = range_of(backend, entry, to, bytes);
    tune_gpu_write(backend->gpu, &range, from);
}

static void read_place(tune_backend *backend, int entry, void *to, tune_place from, size_t bytes) {
    tune_range range = range_of(backend, entry, from, bytes);
    tune_gpu_read(backend->gpu, to, &range);
}

static void bind_steps(tune_backend *backend, int entry, uint32_t first, uint32_t end) {
    for (uint32_t step = first; step < end; step++) {
        tune_range ranges[TUNE_GPU_MOST_BUFFERS];
        uint32_t kernel = tune_launches[step].kernel, count = tune_kernels[kernel].buffers;
        for (uint32_t i = 0; i < count && i < TUNE_GPU_MOST_BUFFERS; i++)
            ranges[i] = range_of(backend, entry, tune_places[tune_steps[step].first_place + i], SIZE_MAX);
        backend->bindings[step] = tune_gpu_bind(backend->gpu, &backend->kernels[kernel], ranges, count);
    }
}

static void unbind_steps(tune_backend *backend, uint32_t first, uint32_t end) {
    for (uint32_t step = first; step < end; step++) {
        tune_gpu_unbind(backend->gpu, &backend->bindings[step]);
        backend->bindings[step] = (tune_binding){0};
    }
}

static void launch_step(tune_backend *backend, const long long *symbols, uint32_t step, const uint32_t *grid, double *seconds) {
    uint32_t kernel = tune_launches[step].kernel, count = 0;
    int32_t sizes[TUNE_GPU_MOST_SIZES];
    for (uint32_t i = tune_kernels[kernel].buffers; i < tune_steps[step].place_count; i++)
        sizes[count++] = (int32_t)size_value(tune_places[tune_steps[step].first_place + i].at, symbols);
    if (seconds) tune_gpu_mark(backend->gpu, NULL);
    tune_gpu_launch(backend->gpu, &backend->kernels[kernel], &backend->bindings[step], grid, sizes, count);
    if (seconds) tune_gpu_mark(backend->gpu, seconds);
}

static void backend_close(tune_backend *backend) {
    if (backend->gpu) {
        unbind_steps(backend, 0, TUNE_STEPS);
        for (int kernel = 0; kernel < TUNE_KERNELS; kernel++) tune_gpu_unload(backend->gpu, &backend->kernels[kernel]);
        tune_gpu_release(backend->gpu, backend->heap);
        tune_gpu_close(backend->gpu);
    }
    free(backend);
}

static int check_limits(const tune_gpu_facts *device, char *error) {
    size_t largest = 0;
    for (size_t slot = 0; slot < TUNE_SLOTS; slot++)
        if (tune_slots[slot].bytes > largest) largest = tune_slots[slot].bytes;
    const struct { const char *what; size_t needed, limit; } limits[] = {
        {"threads in a block", TUNE_BLOCK_THREADS, device->threads},
        {"bytes of shared memory", TUNE_SHARED_BYTES, device->shared_bytes},
        {"bytes in one buffer", largest, device->buffer_bytes},
    };
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        if (limits[i].needed > limits[i].limit)
            return TUNE_FAIL(error, "the library needs %zu %s, and the limit of %.200s is %zu", limits[i].needed,
                             limits[i].what, device->name, limits[i].limit);
    return 0;
}

static int acquire_resources(tune_backend *backend, char *error) {
    for (size_t slot = 0; slot < TUNE_SLOTS; slot++) backend->buffers[slot].bytes = tune_slots[slot].bytes;
    backend->heap = tune_gpu_allocate(backend->gpu, backend->buffers, TUNE_FIRST_SETUP_SLOT);
    for (int i = 0; i < TUNE_KERNELS; i++)
        backend->kernels[i] = tune_gpu_load(backend->gpu, tune_code + tune_kernels[i].first_word, tune_kernels[i].bytes,
                                            tune_kernels[i].name, tune_kernels[i].buffers);
    if (tune_gpu_finish(backend->gpu, error)) return -1;
    for (int entry = 0; entry < TUNE_ENTRIES; entry++)
        bind_steps(backend, entry, tune_entries[entry].first_run, tune_entries[entry].end);
    return tune_gpu_finish(backend->gpu, error);
}

static tune_backend *backend_open(int threads, char *error) {
    (void)threads;
    tune_gpu_facts device;
    tune_backend *backend = calloc(1, sizeof *backend);
    if (!backend) return (void)TUNE_FAIL(error, "out of memory"), NULL;
    backend->gpu = tune_gpu_open(&device, error);
    if (backend->gpu && !check_limits(&device, error) && !acquire_resources(backend, error)) return backend;
    backend_close(backend);
    return NULL;
}

/* Each prepare step follows the uploads that it reads, so a layer's raw weights can take the place of the
 * last one's. */
static int backend_prepare(tune_backend *backend, int index, const void *const *constants, char *error) {
    const tune_entry *entry = &tune_entries[index];
    tune_heap *setup = tune_gpu_allocate(backend->gpu, backend->buffers + TUNE_FIRST_SETUP_SLOT, TUNE_SLOTS - TUNE_FIRST_SETUP_SLOT);
    bind_steps(backend, index, entry->first_prepare, entry->first_run);
    for (uint32_t i = 0; i < entry->constants; i++)
        write_place(backend, index, entry->constant_places[i], constants[i], entry->constant_bytes[i]);
    uint32_t step = entry->first_prepare;
    for (const tune_upload *next = tune_uploads;; next++) {
        if (next->entry >= 0 && next->entry != index) continue;
        for (; step < (next->entry < 0 ? entry->first_run : entry->first_prepare + next->before); step++)
            launch_step(backend, NULL, step, tune_launches[step].grid, NULL);
        if (next->entry < 0) break;
        write_place(backend, index, next->to, tune_weights + next->from, next->bytes);
    }
    int status = tune_gpu_finish(backend->gpu, error);
    unbind_steps(backend, entry->first_prepare, entry->first_run);
    tune_gpu_release(backend->gpu, setup);
    return status;
}

/* Reads the counts of clamped indices, or else writes zeros to them. */
static void move_tallies(tune_backend *backend, uint32_t *tallies) {
    static const uint32_t zeros[TUNE_TALLIES + 1];
    for (size_t slot = 0; TUNE_TALLIES && slot < TUNE_FIRST_SETUP_SLOT; slot++) {
        size_t at = tune_slots[slot].key[3], end = TUNE_TALLIES * sizeof *tallies;
        if (tune_slots[slot].key[1] != TUNE_KEPT || at >= end) continue;
        if (tune_slots[slot + 1].key[1] == TUNE_KEPT && tune_slots[slot + 1].key[3] < end) end = tune_slots[slot + 1].key[3];
        if (tallies) read_place(backend, 0, (char *)tallies + at, (tune_place){TUNE_KEPT, at}, end - at);
        else write_place(backend, 0, (tune_place){TUNE_KEPT, at}, zeros, end - at);
    }
}

static int backend_read_tallies(tune_backend *backend, uint32_t *tallies, char *error) {
    move_tallies(backend, tallies);
    return tune_gpu_finish(backend->gpu, error);
}

static int backend_execute(tune_backend *backend, int index, const void *const *inputs, void *const *outputs,
                           const tune_spans *written, double *layer_seconds, char *error) {
    (void)written;
    const tune_entry *entry = backend_entry(backend, index);
    for (uint32_t i = 0; i < entry->inputs; i++)
        write_place(backend, index, (tune_place){TUNE_INPUT, i}, inputs[i], entry->input_bytes[i]);
#ifdef TUNE_FLOW
    tune_frame frame = {index, backend->shapes.symbols};
    /* A branch that is not taken counts nothing. */
    move_tallies(backend, NULL);
    if (run_flow(backend, &frame, layer_seconds, error)) return tune_gpu_finish(backend->gpu, error), -1;
#else
    for (uint32_t step = entry->first_run; step < entry->end; step++)
        launch_step(backend, NULL, step, tune_launches[step].grid, layer_seconds ? &layer_seconds[tune_steps[step].layer] : NULL);
#endif
    for (uint32_t i = 0; i < entry->outputs; i++) {
        size_t bytes = entry->output_bytes[i];
#ifdef TUNE_FLOW
        bytes = (size_t)size_value(tune_ports[entry->inputs + i].bytes, frame.symbols);
#endif
        read_place(backend, index, outputs[i], (tune_place){TUNE_OUTPUT, i}, bytes);
    }
    return tune_gpu_finish(backend->gpu, error);
}

#ifdef TUNE_FLOW
static int backend_launch(tune_backend *backend, const tune_frame *frame, uint32_t step, const long long *work,
                          double *seconds, char *error) {
    (void)error;
    launch_step(backend, frame->symbols, step, (uint32_t[]){(uint32_t)work[0], (uint32_t)work[1], (uint32_t)work[2]}, seconds);
    return 0;
}

static int backend_copy(tune_backend *backend, const tune_frame *frame, const tune_action *copy, size_t offset,
                        size_t bytes, char *error) {
    (void)error;
    tune_range from = range_of(backend, frame->entry, copy->from, bytes), to = range_of(backend, frame->entry, copy->to, bytes);
    to.offset = offset;
    tune_gpu_copy(backend->gpu, &to, &from);
    return 0;
}

static int backend_read(tune_backend *backend, const tune_frame *frame, tune_place from, int32_t *value, char *error) {
    read_place(backend, frame->entry, value, from, sizeof *value);
    return tune_gpu_finish(backend->gpu, error);
}
#endif

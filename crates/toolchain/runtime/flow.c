/* A run whose sizes or path vary: launches, copies, checks and jumps, on any back end. */
#ifdef TUNE_FLOW

static const tune_entry *backend_entry(tune_backend *backend, int entry) {
    (void)entry;
    return &backend->shapes.entry;
}

static int set_symbol(const tune_action *action, long long value, long long *symbols, char *error) {
    const tune_symbol *symbol = &tune_symbols[action->subject];
    if (value < symbol->low || value > symbol->high)
        return TUNE_FAIL(error, "%s is %lld, but must be from %lld to %lld", action->text, value,
                         symbol->low, symbol->high);
    symbols[action->subject] = value;
    return 0;
}

static int launch_unless_empty(tune_backend *backend, const tune_frame *frame, const tune_action *action,
                               double *layer_seconds, char *error) {
    long long work[3];
    for (int axis = 0; axis < 3; axis++)
        if ((work[axis] = size_value(action->sizes[axis], backend->shapes.symbols)) <= 0) return 0;
    double *seconds = layer_seconds ? &layer_seconds[tune_steps[action->subject].layer] : NULL;
    return backend_launch(backend, frame, action->subject, work, seconds, error);
}

static int run_flow(tune_backend *backend, const tune_frame *frame, double *layer_seconds,
                    char *error) {
    long long *symbols = backend->shapes.symbols, offset, bytes;
    for (uint32_t next = 0; next < TUNE_ACTIONS;) {
        const tune_action *action = &tune_actions[next++];
        int32_t found;
        int failed = 0;
        switch (action->kind) {
        case TUNE_LAUNCH:
            failed = launch_unless_empty(backend, frame, action, layer_seconds, error);
            break;
        case TUNE_SET:
            failed = set_symbol(action, size_value(action->sizes[0], symbols), symbols, error);
            break;
        case TUNE_READ:
            failed = backend_read(backend, frame, action->from, &found, error) ||
                     set_symbol(action, found, symbols, error);
            break;
        case TUNE_REQUIRE:
            failed = check_requirement(action, symbols, error);
            break;
        case TUNE_COPY:
            offset = size_value(action->sizes[0], symbols);
            bytes = size_value(action->sizes[1], symbols);
            failed = bytes > 0 &&
                     backend_copy(backend, frame, action, (size_t)offset, (size_t)bytes, error);
            break;
        case TUNE_JUMP_UNLESS:
            if (size_value(action->sizes[0], symbols) < 0) next = action->subject;
            break;
        }
        if (failed) return -1;
    }
    record_output_shapes(&backend->shapes);
    return 0;
}

#else

static const tune_entry *backend_entry(tune_backend *backend, int entry) {
    (void)backend;
    return &tune_entries[entry];
}

#endif

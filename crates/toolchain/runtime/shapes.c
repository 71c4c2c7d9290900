/* What a handle knows of its sizes, where they vary. */
#ifdef TUNE_FLOW

typedef struct {
    long long symbols[TUNE_SYMBOLS + 1];
    /* As in tune_ports and tune_extents. Only the outputs' extents are kept. */
    size_t bytes[TUNE_FLOW_PORTS + 1];
    int64_t extents[TUNE_EXTENTS + 1];
    tune_entry entry;
    int are_set;
} tune_shapes;

static int check_requirement(const tune_action *action, const long long *symbols, char *error) {
    long long smaller = size_value(action->sizes[0], symbols);
    long long larger = size_value(action->sizes[1], symbols);
    if (smaller <= larger) return 0;
    return TUNE_FAIL(error, "%s (%lld against %lld)", action->text, smaller, larger);
}

static void size_ports(tune_shapes *shapes) {
    for (int port = 0; port < TUNE_FLOW_PORTS; port++)
        shapes->bytes[port] = (size_t)size_value(tune_ports[port].bytes_before_run, shapes->symbols);
    shapes->entry = tune_entries[0];
    shapes->entry.input_bytes = shapes->bytes;
    shapes->entry.output_bytes = shapes->bytes + shapes->entry.inputs;
}

static void open_shapes(tune_shapes *shapes) {
    size_ports(shapes);
    shapes->are_set = !TUNE_NEEDS_SHAPES;
}

static int take_extent(uint32_t input, uint32_t axis, long long extent, long long *symbols,
                       char *is_given, char *error) {
    const tune_port *port = &tune_ports[input];
    const tune_extent *wanted = &tune_extents[port->first_extent + axis];
    if (wanted->symbol < 0) {
        long long fixed = size_value(wanted->size, symbols);
        if (extent == fixed) return 0;
        return TUNE_FAIL(error, "axis %u of input `%.200s` is %lld, but must be %lld", axis,
                         port->name, extent, fixed);
    }
    const tune_symbol *symbol = &tune_symbols[wanted->symbol];
    if (extent < symbol->low || extent > symbol->high)
        return TUNE_FAIL(error, "axis %u of input `%.200s` is %lld, but must be from %lld to %lld",
                         axis, port->name, extent, symbol->low, symbol->high);
    if (is_given[wanted->symbol] && symbols[wanted->symbol] != extent)
        return TUNE_FAIL(error,
                         "axis %u of input `%.200s` is %lld, but an earlier one has `%.200s` as %lld",
                         axis, port->name, extent, symbol->name, symbols[wanted->symbol]);
    symbols[wanted->symbol] = extent;
    is_given[wanted->symbol] = 1;
    return 0;
}

static int set_shapes(tune_shapes *shapes, const int64_t *const *given, char *error) {
    long long symbols[TUNE_SYMBOLS + 1];
    char is_given[TUNE_SYMBOLS + 1] = {0};
    memcpy(symbols, shapes->symbols, sizeof symbols);
    for (uint32_t input = 0; input < tune_entries[0].inputs; input++) {
        const tune_port *port = &tune_ports[input];
        for (uint32_t axis = 0; axis < port->rank; axis++) {
            if (given && given[input]) {
                if (take_extent(input, axis, given[input][axis], symbols, is_given, error)) return -1;
            } else if (tune_extents[port->first_extent + axis].symbol >= 0) {
                return TUNE_FAIL(error, "the shape of input `%.200s` is NULL", port->name);
            }
        }
    }
    for (const tune_action *action = tune_actions; action < tune_actions + TUNE_ACTIONS; action++)
        if (action->kind == TUNE_REQUIRE && action->subject && check_requirement(action, symbols, error))
            return -1;
    memcpy(shapes->symbols, symbols, sizeof symbols);
    size_ports(shapes);
    shapes->are_set = 1;
    return 0;
}

static void record_output_shapes(tune_shapes *shapes) {
    uint32_t inputs = tune_entries[0].inputs;
    uint32_t first = inputs < TUNE_FLOW_PORTS ? tune_ports[inputs].first_extent : TUNE_EXTENTS;
    for (uint32_t i = first; i < TUNE_EXTENTS; i++)
        shapes->extents[i] = size_value(tune_extents[i].size, shapes->symbols);
}

static size_t output_room(const tune_shapes *shapes, int output) {
    if (output < 0 || (uint32_t)output >= tune_entries[0].outputs) return 0;
    return shapes->entry.output_bytes[output];
}

static const int64_t *output_shape(const tune_shapes *shapes, int output) {
    if (output < 0 || (uint32_t)output >= tune_entries[0].outputs) return NULL;
    return shapes->extents + tune_ports[tune_entries[0].inputs + output].first_extent;
}

/* The first run after this gives each state its first value. */
static int reset_state(tune_shapes *shapes) {
    for (int symbol = 0; symbol < TUNE_SYMBOLS; symbol++)
        if (tune_symbols[symbol].is_state) shapes->symbols[symbol] = 0;
    return 0;
}

/* What a back end does for flow.c. With `seconds`, a launch also waits and adds its time. */
static int backend_launch(tune_backend *backend, const tune_frame *frame, uint32_t step,
                          const long long *work, double *seconds, char *error);
static int backend_copy(tune_backend *backend, const tune_frame *frame, const tune_action *copy,
                        size_t offset, size_t bytes, char *error);
static int backend_read(tune_backend *backend, const tune_frame *frame, tune_place from,
                        int32_t *value, char *error);
static int run_flow(tune_backend *backend, const tune_frame *frame, double *layer_seconds,
                    char *error);

#endif

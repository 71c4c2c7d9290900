/* The memory that a run's outputs cover, in order of address. A model may have thousands of outputs,
 * so overlaps are found by sorting and not by comparing all pairs. */
#include <stdatomic.h>

typedef struct {
    uintptr_t start, end;
    uint32_t output;
} tune_span;

struct tune_spans {
    /* Whose outputs these are, less the empty ones. NULL while they change, in case of a fork. */
    const tune_entry *_Atomic entry;
    size_t count;
    tune_span *spans;
};

static void sift_down(tune_span *heap, size_t count, size_t at, tune_span span) {
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].start > heap[child].start;
        if (heap[child].start <= span.start) break;
        heap[at] = heap[child];
    }
    heap[at] = span;
}

/* Heapsort, since qsort may allocate. */
static void sort_spans(tune_span *spans, size_t count) {
    for (size_t at = count / 2; at--;) sift_down(spans, count, at, spans[at]);
    while (count-- > 1) {
        tune_span last = spans[count];
        spans[count] = spans[0];
        sift_down(spans, count, 0, last);
    }
}

/* Starts from the last run's order, so a caller that keeps its buffers pays for one sort. */
static void cover_outputs(tune_spans *written, const tune_entry *entry, void *const *outputs) {
    tune_span *spans = written->spans;
    if (atomic_exchange(&written->entry, NULL) != entry) {
        written->count = 0;
        for (uint32_t i = 0; i < entry->outputs; i++)
            if (entry->output_bytes[i]) spans[written->count++].output = i;
    }
    int is_sorted = 1;
    for (size_t i = 0; i < written->count; i++) {
        spans[i].start = (uintptr_t)outputs[spans[i].output];
        spans[i].end = spans[i].start + entry->output_bytes[spans[i].output];
        is_sorted &= !i || spans[i - 1].start <= spans[i].start;
    }
    if (!is_sorted) sort_spans(spans, written->count);
    atomic_store_explicit(&written->entry, entry, memory_order_release);
}

static int check_outputs_apart(const tune_spans *written, char *error) {
    for (size_t i = 1; i < written->count; i++) {
        uint32_t a = written->spans[i - 1].output, b = written->spans[i].output;
        if (written->spans[i].start < written->spans[i - 1].end)
            return TUNE_FAIL(error, "outputs %u and %u overlap", a < b ? a : b, a < b ? b : a);
    }
    return 0;
}

/* The outputs must be apart. */
static int is_overwritten(const tune_spans *written, const void *input, size_t bytes) {
    size_t low = 0, high = written->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (written->spans[middle].end <= (uintptr_t)input)
            low = middle + 1;
        else
            high = middle;
    }
    return bytes && low < written->count && written->spans[low].start < (uintptr_t)input + bytes;
}

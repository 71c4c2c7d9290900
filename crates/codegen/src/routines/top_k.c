/* Keeps the best COUNT elements of a run in a heap whose root is the worst of them. An entry is an
 * element's rank above its inverted position, so one comparison also settles ties. */
static inline $ENTRY $NAME_entry($VALUE value, uint32_t position) {
    const $BITS top = ($BITS)1 << (8 * sizeof value - 1);
    $BITS rank;
    if (value == 0) value = 0; /* The two zeros are equal. */
    memcpy(&rank, &value, sizeof rank);
    if (value != value) rank = ($BITS)-1;
    else if ($IS_FLOAT && rank & top) rank = ~rank;
    else if ($IS_SIGNED) rank ^= top;
    return ($ENTRY)($BITS)($LARGEST ? rank : ~rank) << 32 | (uint32_t)~position;
}

static inline void $NAME_sink($ENTRY *heap, int64_t size, int64_t hole, $ENTRY entry) {
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (entry < heap[child]) break;
        heap[hole] = heap[child];
    }
    heap[hole] = entry;
}

$KERNEL $NAME(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    const int64_t length = $LENGTH, inner = $INNER, count = $COUNT;
    $ENTRY *heap = scratch;
    for (int64_t run = begin; run < end; run++) {
        const $VALUE *x = (const $VALUE *)buffers[0] + run / inner * length * inner + run % inner;
        int32_t *positions = (int32_t *)buffers[1] + run / inner * count * inner + run % inner;
        for (int64_t i = count; i--;) $NAME_sink(heap, count, i, $NAME_entry(x[i * inner], i));
        $VALUE worst = x[(uint32_t)~heap[0] * inner];
        for (int64_t i = count; i < length; i++) {
            if (__builtin_expect($LARGEST ? x[i * inner] <= worst : x[i * inner] >= worst, 1)) continue;
            $ENTRY entry = $NAME_entry(x[i * inner], i);
            if (entry < heap[0]) continue;
            $NAME_sink(heap, count, 0, entry);
            worst = x[(uint32_t)~heap[0] * inner];
        }
        for (int64_t size = count; size--;) {
            positions[size * inner] = (int32_t)(uint32_t)~heap[0];
            $NAME_sink(heap, size, 0, heap[size]);
        }
    }
}

/* An item is up to WIDTH runs that lie side by side. Each adds its elements in order. */
$KERNEL $NAME(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    const int64_t length = $LENGTH, inner = $INNER, parts = (inner + $WIDTH - 1) / $WIDTH;
    (void)scratch;
    for (int64_t item = begin; item < end; item++) {
        const int64_t column = item % parts * $WIDTH, start = item / parts * length * inner + column;
        const $SUM *__restrict__ x = (const $SUM *)buffers[0] + start;
        $SUM *__restrict__ sums = ($SUM *)buffers[1] + start, totals[$WIDTH] = {0};
/* A width that is known to the compiler makes vectors. */
#define ADD_RUNS(width)                                                                            \
    for (int64_t step = 0; step < length; step++) {                                                \
        const int64_t row = ($REVERSE ? length - 1 - step : step) * inner;                         \
        for (int64_t i = 0; i < (width); i++) {                                                    \
            const $SUM next = totals[i] + x[row + i];                                              \
            sums[row + i] = $EXCLUSIVE ? totals[i] : next;                                         \
            totals[i] = next;                                                                      \
        }                                                                                          \
    }
        if (column + $WIDTH <= inner) ADD_RUNS($WIDTH)
        else ADD_RUNS(inner % $WIDTH)
#undef ADD_RUNS
    }
}

/* An item is up to WIDTH runs that lie side by side. Each adds its elements in order. */
static inline __attribute__((always_inline)) void
$NAME_runs(const $SUM *restrict x, $SUM *restrict sums, int64_t width) {
    $SUM totals[$WIDTH] = {0};
    for (int64_t step = 0; step < $LENGTH; step++) {
        int64_t row = ($REVERSE ? $LENGTH - 1 - step : step) * $INNER;
        for (int64_t i = 0; i < width; i++) {
            $SUM next = totals[i] + x[row + i];
            sums[row + i] = $EXCLUSIVE ? totals[i] : next;
            totals[i] = next;
        }
    }
}

void $NAME(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    const int64_t parts = ($INNER + $WIDTH - 1) / $WIDTH;
    (void)scratch;
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % parts * $WIDTH, start = item / parts * $LENGTH * $INNER + column;
        const $SUM *x = (const $SUM *)buffers[0] + start;
        $SUM *sums = ($SUM *)buffers[1] + start;
        if (column + $WIDTH <= $INNER) $NAME_runs(x, sums, $WIDTH);
        else $NAME_runs(x, sums, $INNER % $WIDTH);
    }
}

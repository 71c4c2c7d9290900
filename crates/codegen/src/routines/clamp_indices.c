/* Each item counts the indices that it clamps in a tally of its own. */
$KERNEL $NAME(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    const int64_t extents[] = {$EXTENTS};
    const $VALUE *given = (const $VALUE *)buffers[0];
    $VALUE *clamped = ($VALUE *)buffers[1];
    (void)scratch;
    for (int64_t item = begin; item < end; item++) {
        uint32_t outside = 0;
        for (int64_t i = item * $PART; i < (item + 1) * $PART && i < $ELEMENTS; i++) {
            int64_t extent = extents[i % $LENGTH];
            int is_low = given[i] < 0 && (int64_t)given[i] < -extent;
            int is_high = given[i] > 0 && (uint64_t)given[i] >= (uint64_t)extent;
            clamped[i] = is_low ? 0 : is_high ? ($VALUE)(extent - 1) : given[i];
            outside += is_low | is_high;
        }
        ((uint32_t *)buffers[2])[item] = outside;
    }
}

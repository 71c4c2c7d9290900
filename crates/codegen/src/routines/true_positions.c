/* Each lane counts its own stretch, and then lists it after those of the lanes before. */
$KERNEL $NAME(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    const int64_t length = $LENGTH, share = (length + $LANES - 1) / $LANES;
    const int64_t first = $LANE * share, last = first + share < length ? first + share : length;
    const unsigned char *holds = (const unsigned char *)buffers[0];
    int32_t *found = (int32_t *)buffers[1], count = 0;
    $SHARED int32_t counts[$LANES];
    (void)scratch;
    if (begin == end) return;
    if ($LANES > 1) {
        for (int64_t i = first; i < last; i++) count += holds[i] != 0;
        counts[$LANE] = count;
        $MEET;
        count = 0;
        for (int lane = 0; lane < $LANE; lane++) count += counts[lane];
    }
    for (int64_t i = first; i < last; i++)
        if (holds[i]) found[++count] = (int32_t)i;
    if ($LANE == $LANES - 1) found[0] = count;
}

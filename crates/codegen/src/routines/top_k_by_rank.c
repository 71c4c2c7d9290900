/* Each item counts the elements that come before its own. */
$KERNEL $NAME(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    const int64_t length = $LENGTH, inner = $INNER, count = $COUNT;
    (void)scratch;
    for (int64_t item = begin; item < end; item++) {
        const int64_t outer = item / inner / length, own = item / inner % length;
        const $VALUE *x = (const $VALUE *)buffers[0] + outer * length * inner + item % inner;
        int64_t rank = 0;
        for (int64_t i = 0; i < length && rank < count; i++) {
            const $VALUE a = x[($LARGEST ? i : own) * inner], b = x[($LARGEST ? own : i) * inner];
            rank += a > b || (a != a && b == b) || (i < own && !(b > a || (b != b && a == a)));
        }
        if (rank < count)
            ((int32_t *)buffers[1])[(outer * count + rank) * inner + item % inner] = (int32_t)own;
    }
}

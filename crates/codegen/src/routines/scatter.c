/* Each lane owns some positions, so the updates of one position happen in their order. */
$KERNEL $NAME(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    const int64_t length = $LENGTH, count = $COUNT;
    const int32_t *positions = (const int32_t *)buffers[1];
    $VALUE *result = ($VALUE *)buffers[3];
    (void)scratch;
    if (begin == end) return;
    for (int64_t i = $LANE; i < length; i += $LANES) result[i] = ((const $VALUE *)buffers[0])[i];
    for (int64_t i = 0; i < count; i++) {
        if ((uint32_t)positions[i] >= length || positions[i] % $LANES != $LANE) continue;
        const $VALUE old = result[positions[i]], update = ((const $VALUE *)buffers[2])[i];
        (void)old;
        result[positions[i]] = ($VALUE)($JOINED);
    }
}

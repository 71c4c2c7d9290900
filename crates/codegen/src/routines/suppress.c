/* Each box that is kept strikes out the later ones that it overlaps. */
$KERNEL $NAME(void *const *buffers, void *scratch, int64_t begin, int64_t end) {
    const int64_t length = $LENGTH;
    const float most = ((const float *)buffers[2])[0], threshold = ((const float *)buffers[2])[1];
    (void)scratch;
    for (int64_t run = begin; run < end; run++) {
        const float *top = (const float *)buffers[1] + 4 * run * length, *left = top + length;
        const float *bottom = left + length, *right = bottom + length;
        unsigned char *is_kept = (unsigned char *)buffers[3] + run * length;
        int64_t i, kept = 0;
        for (i = $LANE; i < length; i += $LANES)
            is_kept[i] = ((const unsigned char *)buffers[0])[run * length + i];
        $MEET;
        for (i = 0; i < length && (double)kept < most; i++) {
            if (!is_kept[i]) continue;
            const float t = top[i], l = left[i], b = bottom[i], r = right[i];
            const float area = (b - t) * (r - l);
            for (int64_t j = i + 1 + $LANE; j < length; j += $LANES) {
                /* A CPU passes over distant boxes with vector instructions. */
                if ($LANES == 1 && j % 16 == 0) {
                    for (; j + 16 < length; j += 16) {
                        int is_near = 0;
                        for (int k = 0; k < 16; k++)
                            is_near |= -(top[j + k] < b) & -(bottom[j + k] > t);
                        if (is_near) break;
                    }
                }
                const float height = (b < bottom[j] ? b : bottom[j]) - (t > top[j] ? t : top[j]);
                if (!(height > 0)) continue;
                const float width = (r < right[j] ? r : right[j]) - (l > left[j] ? l : left[j]);
                /* Stored products are rounded, as they would not be in a fused multiply-add. */
                volatile float both = height * width;
                volatile float other = (bottom[j] - top[j]) * (right[j] - left[j]);
                if (width > 0 && both / (area + other - both) > threshold) is_kept[j] = 0;
            }
            kept++;
            $MEET;
        }
        $MEET;
        for (i += $LANE; i < length; i += $LANES) is_kept[i] = 0;
    }
}

/* Holds the functions for varying shapes to their promises. It is linked with `language`, whose
 * cache takes 8 tokens, and with wrappers that count allocations. */
#include <assert.h>
#include <string.h>

#include "allocations.h"
#include "language.h"

int main(void) {
    static float first[LANGUAGE_OUTPUT_0_BYTES / 4], logits[LANGUAGE_OUTPUT_0_BYTES / 4];
    const int64_t tokens[] = {5, 6, 7}, shape[] = {1, 3}, *shapes[] = {shape}, *absent[] = {NULL};
    const void *inputs[] = {tokens};
    void *outputs[] = {logits};
    language *handle = language_create(0), *other = language_create(1);
    assert(handle && other && allocations > 0);
    allocations = 0;

    assert(language_run(handle, inputs, outputs) != 0);
    assert(strstr(language_error(handle), "set_shapes"));
    assert(language_set_shapes(handle, NULL) != 0 && language_set_shapes(handle, absent) != 0);
    assert(language_set_shapes(NULL, shapes) != 0 && language_reset(NULL) != 0);
    assert(language_set_shapes(handle, shapes) == 0 && language_run(handle, inputs, outputs) == 0);
    memcpy(first, logits, sizeof first);
    assert(language_output_shape(handle, 0)[3] == 4096);
    assert(!language_output_shape(handle, 1) && !language_output_shape(handle, -1));
    assert(!language_output_shape(NULL, 0));
    assert(language_output_bytes(handle, 0) == sizeof logits);
    assert(!language_output_bytes(handle, 1) && !language_output_bytes(NULL, 0));

    for (int run = 0; run < 2; run++) assert(language_run(handle, inputs, outputs) == 0);
    assert(memcmp(first, logits, sizeof first) != 0);
    assert(language_run(handle, inputs, outputs) != 0 && strstr(language_error(handle), "full"));

    /* Each handle has its own state. */
    assert(language_set_shapes(other, shapes) == 0 && language_run(other, inputs, outputs) == 0);
    assert(memcmp(first, logits, sizeof first) == 0);
    memset(logits, 0, sizeof logits);
    assert(language_reset(handle) == 0 && language_run(handle, inputs, outputs) == 0);
    assert(memcmp(first, logits, sizeof first) == 0);
    assert(allocations == 0);
    language_destroy(handle);
    language_destroy(other);
}

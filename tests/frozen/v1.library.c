/* A library as the first release makes it, as far as `tune run` and `tune bench` can tell: a
 * description, and functions with these names and types. Do not change this file.
 *
 * DESCRIPTION names one of the two JSON files beside it. */
#include <stdint.h>
#include <stdlib.h>

__asm__(".pushsection .tune_library,\"a\"\n.incbin \"" DESCRIPTION "\"\n.popsection");

typedef struct { float scale; } old;

old *old_create(int threads) { return calloc(1, sizeof(old)); }
void old_destroy(old *handle) { free(handle); }
const char *old_error(const old *handle) { return "no error"; }

/* A network: y = -x. */
int old_set_constants(old *handle, const void *const *constants) { return 0; }
int old_run(old *handle, const void *const *inputs, void *const *outputs) {
    for (int i = 0; i < 3; i++) ((int8_t *)outputs[0])[i] = -((const int8_t *)inputs[0])[i];
    return 0;
}
int old_profile(old *handle, const void *const *inputs, void *const *outputs, double *seconds) {
    seconds[0] = 0.001;
    seconds[1] = 0.003;
    return old_run(handle, inputs, outputs);
}

/* Task 0: the same. */
int old_task0_set_constants(old *handle, const void *const *constants) { return 0; }
int old_task0_run(old *handle, const void *const *inputs, void *const *outputs) {
    return old_run(handle, inputs, outputs);
}
int old_task0_profile(old *handle, const void *const *inputs, void *const *outputs, double *seconds) {
    seconds[0] = 0.001;
    return old_run(handle, inputs, outputs);
}

/* Task 3: y = scale * x. */
int old_task3_set_constants(old *handle, const void *const *constants) {
    handle->scale = *(const float *)constants[0];
    return 0;
}
int old_task3_run(old *handle, const void *const *inputs, void *const *outputs) {
    for (int i = 0; i < 3; i++) ((float *)outputs[0])[i] = handle->scale * ((const int8_t *)inputs[0])[i];
    return 0;
}
int old_task3_profile(old *handle, const void *const *inputs, void *const *outputs, double *seconds) {
    seconds[0] = 0.002;
    return old_task3_run(handle, inputs, outputs);
}

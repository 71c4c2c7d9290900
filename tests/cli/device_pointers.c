/* Runs a library that mirrors 300 floats and adds 1, on memory from the CUDA driver. */
#include <stdio.h>
#include <stdlib.h>

#include "mirror.h"

enum { COUNT = 300, BYTES = COUNT * sizeof(float) };

int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuMemAlloc_v2(void **memory, size_t bytes);
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuStreamSynchronize(void *stream);

static int count_wrong(mirror *handle, void *input, void *output) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = i;
    if (cuMemcpyHtoDAsync_v2(input, values, BYTES, NULL) ||
        mirror_run_device(handle, (const void *const *)&input, &output, NULL) ||
        cuMemcpyDtoHAsync_v2(values, output, BYTES, NULL) || cuStreamSynchronize(NULL))
        exit(2);
    int wrong = 0;
    for (int i = 0; i < COUNT; i++) wrong += values[i] != COUNT - i;
    return wrong;
}

int main(void) {
    mirror *handle = mirror_create(0);
    void *context, *a, *b;
    if (!handle || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context) ||
        cuMemAlloc_v2(&a, BYTES + 4) || cuMemAlloc_v2(&b, BYTES))
        return 1;
    printf("apart: %d wrong\n", count_wrong(handle, a, b));
    printf("unaligned and in place: %d wrong\n", count_wrong(handle, (char *)a + 4, (char *)a + 4));
    mirror_destroy(handle);
}

/* Prints the bytes of device memory that a handle of libmodel.so holds. */
#include <stdio.h>

#include "model.h"

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes);

int main(void) {
    size_t free_bytes, total_bytes;
    if (!model_create(0)) return puts(model_error(NULL)), 1;
    cuMemGetInfo_v2(&free_bytes, &total_bytes);
    printf("%zu", total_bytes - free_bytes);
    return 0;
}

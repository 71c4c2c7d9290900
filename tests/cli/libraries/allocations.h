/* Counts allocations, in a program that is linked with --wrap for these functions. */
#include <stddef.h>
#include <sys/types.h>

static _Thread_local int allocations;

void *__real_calloc(size_t, size_t);
void *__real_malloc(size_t);
void *__real_mmap(void *, size_t, int, int, int, off_t);
void *__wrap_calloc(size_t count, size_t size) { return allocations++, __real_calloc(count, size); }
void *__wrap_malloc(size_t size) { return allocations++, __real_malloc(size); }
void *__wrap_mmap(void *at, size_t size, int protection, int flags, int file, off_t offset) {
    return allocations++, __real_mmap(at, size, protection, flags, file, offset);
}

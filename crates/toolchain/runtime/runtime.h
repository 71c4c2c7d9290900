/* Memory and threads for kernels. The worker and every built library use the same code. */
#ifndef TUNE_RUNTIME_H
#define TUNE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

/* A library defines this as static, so that two of them can be linked into one program. */
#ifndef TUNE_INTERNAL
#define TUNE_INTERNAL __attribute__((visibility("hidden")))
#endif

/* Does the independent items begin..end. */
typedef void tune_kernel(void *const *buffers, void *scratch, int64_t begin, int64_t end);

typedef struct {
    tune_kernel *kernel;
    void *const *buffers;
    int64_t items;
} tune_call;

typedef struct tune_pool tune_pool;

/* Zeroed, page-aligned memory, in huge pages where it is large enough. NULL on failure. */
TUNE_INTERNAL void *tune_allocate(size_t bytes);
TUNE_INTERNAL void tune_release(void *memory, size_t bytes);

/* The caller counts as one of the threads. NULL on failure. */
TUNE_INTERNAL tune_pool *tune_pool_create(int threads);
TUNE_INTERNAL void tune_pool_destroy(tune_pool *pool);
/* Gives each thread at least this much scratch. 0 on success. */
TUNE_INTERNAL int tune_pool_reserve(tune_pool *pool, size_t scratch_bytes);
/* Each call finishes before the next starts. In a forked child, the first run starts the threads. */
TUNE_INTERNAL void tune_pool_run(tune_pool *pool, const tune_call *calls, size_t count);

#endif

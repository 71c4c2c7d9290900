/* A Vulkan device. The worker and every built library use the same code.
 *
 * Work is recorded in order, each step after the one before, and is done by the end of tune_gpu_finish.
 * The first failure sticks: later calls do nothing, and tune_gpu_finish reports it. */
#include <stddef.h>
#include <stdint.h>

#ifndef TUNE_INTERNAL
#define TUNE_INTERNAL __attribute__((visibility("hidden")))
#endif

enum { TUNE_GPU_MOST_BUFFERS = 32, TUNE_GPU_MOST_SIZES = 31, TUNE_GPU_ERROR_BYTES = 512 };

typedef struct tune_gpu tune_gpu;
typedef struct tune_heap tune_heap;

typedef struct {
    char name[256];
    uint32_t is_software, has_timestamps, driver_version;
    /* Its limits on a block, and on a kernel's buffers. */
    uint32_t threads, shared_bytes, buffers, buffer_bytes;
} tune_gpu_facts;

/* For a kernel, the offset is a multiple of 256. */
typedef struct { uint64_t buffer, offset, bytes; } tune_range;
typedef struct { uint64_t pipeline, layout, set_layout; } tune_gpu_kernel;
/* A kernel's buffers. */
typedef struct { uint64_t pool, set; } tune_binding;

/* Opens the device whose number is in TUNE_VULKAN_DEVICE, or else the likeliest to be fast. On failure,
 * writes why and returns NULL. */
TUNE_INTERNAL tune_gpu *tune_gpu_open(tune_gpu_facts *facts, char *error);
TUNE_INTERNAL void tune_gpu_close(tune_gpu *gpu);
/* 0, or -1 with why. Only the loss of the device lasts beyond this call. */
TUNE_INTERNAL int tune_gpu_finish(tune_gpu *gpu, char *error);

/* Gives each range, of which only the bytes are set, a buffer of its own. */
TUNE_INTERNAL tune_heap *tune_gpu_allocate(tune_gpu *gpu, tune_range *ranges, size_t count);
TUNE_INTERNAL tune_gpu_kernel tune_gpu_load(tune_gpu *gpu, const uint32_t *code, size_t bytes,
                                            const char *name, uint32_t buffers);
TUNE_INTERNAL tune_binding tune_gpu_bind(tune_gpu *gpu, const tune_gpu_kernel *kernel,
                                         const tune_range *ranges, uint32_t count);
/* No unfinished work may use what these are given. */
TUNE_INTERNAL void tune_gpu_release(tune_gpu *gpu, tune_heap *heap);
TUNE_INTERNAL void tune_gpu_unload(tune_gpu *gpu, const tune_gpu_kernel *kernel);
TUNE_INTERNAL void tune_gpu_unbind(tune_gpu *gpu, const tune_binding *binding);

TUNE_INTERNAL void tune_gpu_write(tune_gpu *gpu, const tune_range *to, const void *from);
/* `to` must last until the work is finished. */
TUNE_INTERNAL void tune_gpu_read(tune_gpu *gpu, void *to, const tune_range *from);
TUNE_INTERNAL void tune_gpu_copy(tune_gpu *gpu, const tune_range *to, const tune_range *from);
TUNE_INTERNAL void tune_gpu_launch(tune_gpu *gpu, const tune_gpu_kernel *kernel, const tune_binding *binding,
                                   const uint32_t *grid, const int32_t *sizes, uint32_t size_count);
/* Takes a timestamp. Unless `seconds` is NULL, finishing adds the time since the one before to it. */
TUNE_INTERNAL void tune_gpu_mark(tune_gpu *gpu, double *seconds);

#include "vulkan_device.h"
#include "vulkan_api.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    STAGING_BYTES = 16 << 20,
    /* A device allows only a few thousand allocations, so buffers share them. */
    CHUNK_BYTES = 256 << 20,
    MOST_DEVICES = 16,
    MOST_FAMILIES = 16,
    MOST_READS = 256,
    MOST_MARKS = 4096,
    /* Along one axis, on every device. */
    MOST_BLOCKS = 65535,
};

struct tune_heap {
    size_t count;
    /* The first buffer in a piece of memory owns it. */
    struct { vk_handle buffer, memory; uint64_t offset; } parts[];
};

#define DECLARE_VK(result, name, ...) result (*name)(__VA_ARGS__);

struct tune_gpu {
    struct { VK_FUNCTIONS(DECLARE_VK) } vk;
    void *instance, *device, *queue, *commands;
    /* In a forked child, the driver's threads are gone. */
    pid_t process;
    vk_properties properties;
    vk_memories memories;
    uint32_t timestamp_bits;
    vk_handle command_pool, query_pool;
    tune_heap *staging;
    char *mapped;
    size_t staged, reads, marks;
    struct { void *to; size_t from, bytes; } pending_reads[MOST_READS];
    double *pending_marks[MOST_MARKS];
    uint64_t timestamps[MOST_MARKS];
    int is_recording, is_lost;
    char failure[TUNE_GPU_ERROR_BYTES];
};

#define GPU_FAIL(gpu, ...) (*(gpu)->failure || snprintf((gpu)->failure, TUNE_GPU_ERROR_BYTES, __VA_ARGS__))

static int has_failed(tune_gpu *gpu) { return *gpu->failure != 0; }

static int is_forked(tune_gpu *gpu) {
    return gpu->process != getpid() && GPU_FAIL(gpu, "a Vulkan handle does not survive fork; create one in the child");
}

static int check_result(tune_gpu *gpu, int result, const char *function) {
    if (result >= 0) return 0;
    gpu->is_lost |= result == VK_DEVICE_LOST;
    if (gpu->is_lost)
        return GPU_FAIL(gpu, "the Vulkan device was lost, as when its driver is reset or a kernel runs too long; "
                             "create a new handle");
    if (result == VK_OUT_OF_DEVICE_MEMORY || result == VK_OUT_OF_HOST_MEMORY)
        return GPU_FAIL(gpu, "the Vulkan device is out of memory");
    return GPU_FAIL(gpu, "%s failed with error %d", function, result);
}

/* Whether this call, or an earlier one, has failed. */
#define VK(name, ...) (has_failed(gpu) || check_result(gpu, gpu->vk.name(__VA_ARGS__), "vk" #name))
#define VK_CREATE(Name, handle, ...) VK(Create##Name, gpu->device, &__VA_ARGS__, NULL, handle)

static int open_instance(tune_gpu *gpu) {
    const char *remedy = "install libvulkan1 with your GPU's driver, or with mesa-vulkan-drivers";
    void *library = dlopen("libvulkan.so.1", RTLD_NOW), *(*find)(void *, const char *) = NULL;
    if (!library) library = dlopen("libvulkan.so", RTLD_NOW);
    if (library) *(void **)&find = dlsym(library, "vkGetInstanceProcAddr");
    if (!find) return GPU_FAIL(gpu, "Vulkan (libvulkan.so.1) is not installed; %s", remedy);
    int (*create)(const vk_instance *, const void *, void **);
    *(void **)&create = find(NULL, "vkCreateInstance");
    vk_application application = {.type = VK_APPLICATION, .engine = "tune", .api = VK_VERSION_1_1};
    void *instance = NULL;
    if (!create || create(&(vk_instance){.type = VK_INSTANCE, .application = &application}, NULL, &instance))
        return GPU_FAIL(gpu, "there is no driver for Vulkan 1.1; %s", remedy);
#define RESOLVE_VK(result, name, ...)                                                              \
    if (!(*(void **)&gpu->vk.name = find(instance, "vk" #name))) return GPU_FAIL(gpu, "the Vulkan driver lacks vk" #name);
    VK_FUNCTIONS(RESOLVE_VK)
    gpu->instance = instance;
    return 0;
}

static int liking(const vk_properties *device) {
    if (device->api < VK_VERSION_1_1) return 0;
    return device->kind == VK_DISCRETE_GPU ? 4 : device->kind == VK_INTEGRATED_GPU ? 3 : device->kind == VK_CPU ? 1 : 2;
}

static void *choose_device(tune_gpu *gpu) {
    void *devices[MOST_DEVICES], *chosen = NULL;
    uint32_t count = MOST_DEVICES;
    if (gpu->vk.EnumeratePhysicalDevices(gpu->instance, &count, devices) < 0) count = 0;
    const char *asked = getenv("TUNE_VULKAN_DEVICE");
    if (asked && !*asked) asked = NULL;
    for (uint32_t i = 0; i < count; i++) {
        char number[12];
        vk_properties properties;
        snprintf(number, sizeof number, "%u", i);
        gpu->vk.GetPhysicalDeviceProperties(devices[i], &properties);
        if ((asked && strcmp(asked, number)) || liking(&properties) <= liking(&gpu->properties)) continue;
        chosen = devices[i];
        gpu->properties = properties;
    }
    if (!chosen && asked)
        (void)GPU_FAIL(gpu, "TUNE_VULKAN_DEVICE is `%.20s`, but must be the number, from 0, of one of %u device(s)", asked, count);
    if (!chosen) (void)GPU_FAIL(gpu, "no device has Vulkan 1.1; install your GPU's driver, or mesa-vulkan-drivers");
    return chosen;
}

static int open_queue(tune_gpu *gpu, void *physical) {
    vk_family families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES, family = 0, features[VK_FEATURE_COUNT] = {[VK_ROBUST_BUFFER_ACCESS] = 1};
    gpu->vk.GetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    gpu->vk.GetPhysicalDeviceMemoryProperties(physical, &gpu->memories);
    while (family < count && !(families[family].flags & VK_COMPUTE_QUEUE)) family++;
    if (family == count) return GPU_FAIL(gpu, "the Vulkan device does not compute");
    gpu->timestamp_bits = families[family].timestamp_bits;
    vk_queue queue = {.type = VK_QUEUE, .family = family, .count = 1, .priorities = &(float){1}};
    vk_device device = {.type = VK_DEVICE, .queue_count = 1, .queues = &queue, .features = features};
    if (VK(CreateDevice, physical, &device, NULL, &gpu->device)) return -1;
    gpu->vk.GetDeviceQueue(gpu->device, family, 0, &gpu->queue);
    return VK_CREATE(CommandPool, &gpu->command_pool, (vk_command_pool){VK_COMMAND_POOL, NULL, VK_RESETTABLE, family}) ||
           VK_CREATE(QueryPool, &gpu->query_pool, (vk_query_pool){VK_QUERY_POOL, NULL, 0, VK_TIMESTAMP_QUERY, MOST_MARKS, 0}) ||
           VK(AllocateCommandBuffers, gpu->device, &(vk_commands){VK_COMMANDS, NULL, gpu->command_pool, 0, 1}, &gpu->commands);
}

/* Vulkan promises every buffer a type that is local, and one that is visible and coherent. */
static uint32_t memory_type(const tune_gpu *gpu, uint32_t allowed, uint32_t flags) {
    for (uint32_t type = 0; type < gpu->memories.type_count; type++)
        if (allowed >> type & 1 && (gpu->memories.types[type].flags & flags) == flags) return type;
    return flags & VK_HOST_CACHED ? memory_type(gpu, allowed, flags & ~VK_HOST_CACHED) : 0;
}

static void give_memory(tune_gpu *gpu, tune_heap *heap, size_t first, size_t end, vk_allocation allocation) {
    if (first == end || VK(AllocateMemory, gpu->device, &allocation, NULL, &heap->parts[first].memory)) return;
    for (size_t i = first; i < end; i++)
        (void)VK(BindBufferMemory, gpu->device, heap->parts[i].buffer, heap->parts[first].memory, heap->parts[i].offset);
}

static tune_heap *allocate_with(tune_gpu *gpu, tune_range *ranges, size_t count, uint32_t flags) {
    tune_heap *heap = is_forked(gpu) ? NULL : calloc(1, sizeof *heap + count * sizeof *heap->parts);
    if (!heap) return (void)GPU_FAIL(gpu, "out of memory"), NULL;
    heap->count = count;
    vk_allocation chunk = {.type = VK_ALLOCATION};
    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        vk_buffer buffer = {.type = VK_BUFFER, .bytes = ranges[i].bytes, .usage = VK_COPY_AND_STORAGE_USAGE};
        if (VK_CREATE(Buffer, &heap->parts[i].buffer, buffer)) return heap;
        ranges[i].buffer = heap->parts[i].buffer;
        vk_requirements needed;
        gpu->vk.GetBufferMemoryRequirements(gpu->device, ranges[i].buffer, &needed);
        if (chunk.bytes + needed.bytes > CHUNK_BYTES) {
            give_memory(gpu, heap, first, i, chunk);
            first = i, chunk.bytes = 0;
        }
        heap->parts[i].offset = (chunk.bytes + needed.alignment - 1) / needed.alignment * needed.alignment;
        chunk.bytes = heap->parts[i].offset + needed.bytes;
        chunk.memory_type = memory_type(gpu, needed.types, flags);
    }
    give_memory(gpu, heap, first, count, chunk);
    return heap;
}

TUNE_INTERNAL tune_heap *tune_gpu_allocate(tune_gpu *gpu, tune_range *ranges, size_t count) {
    return allocate_with(gpu, ranges, count, VK_DEVICE_LOCAL);
}

TUNE_INTERNAL void tune_gpu_release(tune_gpu *gpu, tune_heap *heap) {
    for (size_t i = heap && !is_forked(gpu) ? heap->count : 0; i--;) {
        gpu->vk.DestroyBuffer(gpu->device, heap->parts[i].buffer, NULL);
        gpu->vk.FreeMemory(gpu->device, heap->parts[i].memory, NULL);
    }
    free(heap);
}

static uint32_t least(uint64_t a, uint32_t b) { return a < b ? (uint32_t)a : b; }

TUNE_INTERNAL tune_gpu *tune_gpu_open(tune_gpu_facts *facts, char *error) {
    tune_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) return strcpy(error, "out of memory"), NULL;
    gpu->process = getpid();
    void *physical = open_instance(gpu) ? NULL : choose_device(gpu);
    if (physical && !open_queue(gpu, physical)) {
        gpu->staging = allocate_with(gpu, &(tune_range){.bytes = STAGING_BYTES}, 1, VK_HOST_VISIBLE | VK_HOST_COHERENT | VK_HOST_CACHED);
        (void)VK(MapMemory, gpu->device, gpu->staging->parts[0].memory, 0, STAGING_BYTES, 0, (void **)&gpu->mapped);
    }
    if (tune_gpu_finish(gpu, error)) return tune_gpu_close(gpu), NULL;
    const uint32_t *limits = gpu->properties.words;
    *facts = (tune_gpu_facts){
        .is_software = gpu->properties.kind == VK_CPU,
        .has_timestamps = gpu->timestamp_bits != 0,
        .driver_version = gpu->properties.driver,
        .threads = least(limits[VK_MOST_THREADS], least(limits[VK_MOST_THREADS_X], limits[VK_MOST_THREADS_Y])),
        .shared_bytes = limits[VK_MOST_SHARED_BYTES],
        .buffers = least(limits[VK_MOST_BUFFERS], TUNE_GPU_MOST_BUFFERS),
        .buffer_bytes = limits[VK_MOST_BUFFER_BYTES],
    };
    memcpy(facts->name, gpu->properties.name, sizeof facts->name);
    return gpu;
}

TUNE_INTERNAL void tune_gpu_close(tune_gpu *gpu) {
    if (!gpu) return;
    tune_gpu_release(gpu, gpu->staging);
    if (gpu->device && !is_forked(gpu)) {
        gpu->vk.DestroyQueryPool(gpu->device, gpu->query_pool, NULL);
        gpu->vk.DestroyCommandPool(gpu->device, gpu->command_pool, NULL);
        gpu->vk.DestroyDevice(gpu->device, NULL);
    }
    if (gpu->instance && !is_forked(gpu)) gpu->vk.DestroyInstance(gpu->instance, NULL);
    free(gpu);
}

TUNE_INTERNAL tune_gpu_kernel tune_gpu_load(tune_gpu *gpu, const uint32_t *code, size_t bytes,
                                            const char *name, uint32_t buffers) {
    tune_gpu_kernel kernel = {0};
    uint32_t most = least(gpu->properties.words[VK_MOST_BUFFERS], TUNE_GPU_MOST_BUFFERS);
    if (buffers > most) return (void)GPU_FAIL(gpu, "a kernel needs %u buffers, and the device's limit is %u", buffers, most), kernel;
    vk_binding bindings[TUNE_GPU_MOST_BUFFERS];
    for (uint32_t i = 0; i < buffers; i++) bindings[i] = (vk_binding){i + 1, VK_STORAGE_DESCRIPTOR, 1, VK_COMPUTE_SHADER, NULL};
    vk_push_range sizes = {VK_COMPUTE_SHADER, 0, (1 + TUNE_GPU_MOST_SIZES) * sizeof(int32_t)};
    vk_pipeline pipeline = {.type = VK_PIPELINE, .stage = {.type = VK_STAGE, .stage = VK_COMPUTE_SHADER, .name = name}, .base_index = -1};
    (void)VK_CREATE(DescriptorSetLayout, &kernel.set_layout, (vk_set_layout){VK_SET_LAYOUT, NULL, 0, buffers, bindings});
    (void)VK_CREATE(PipelineLayout, &kernel.layout, (vk_pipeline_layout){VK_PIPELINE_LAYOUT, NULL, 0, 1, &kernel.set_layout, 1, &sizes});
    (void)VK_CREATE(ShaderModule, &pipeline.stage.shader, (vk_shader){VK_SHADER, NULL, 0, bytes, code});
    pipeline.layout = kernel.layout;
    (void)VK(CreateComputePipelines, gpu->device, 0, 1, &pipeline, NULL, &kernel.pipeline);
    gpu->vk.DestroyShaderModule(gpu->device, pipeline.stage.shader, NULL);
    return kernel;
}

TUNE_INTERNAL void tune_gpu_unload(tune_gpu *gpu, const tune_gpu_kernel *kernel) {
    if (is_forked(gpu)) return;
    gpu->vk.DestroyPipeline(gpu->device, kernel->pipeline, NULL);
    gpu->vk.DestroyPipelineLayout(gpu->device, kernel->layout, NULL);
    gpu->vk.DestroyDescriptorSetLayout(gpu->device, kernel->set_layout, NULL);
}

TUNE_INTERNAL tune_binding tune_gpu_bind(tune_gpu *gpu, const tune_gpu_kernel *kernel,
                                         const tune_range *ranges, uint32_t count) {
    tune_binding binding = {0};
    uint32_t most = gpu->properties.words[VK_MOST_BUFFER_BYTES];
    for (uint32_t i = 0; i < count; i++)
        if (ranges[i].bytes > most)
            (void)GPU_FAIL(gpu, "a kernel needs a buffer of %llu bytes, and the device's limit is %u", (unsigned long long)ranges[i].bytes, most);
    vk_pool_size size = {VK_STORAGE_DESCRIPTOR, count};
    if (VK_CREATE(DescriptorPool, &binding.pool, (vk_set_pool){VK_SET_POOL, NULL, 0, 1, 1, &size}) ||
        VK(AllocateDescriptorSets, gpu->device, &(vk_set){VK_SET, NULL, binding.pool, 1, &kernel->set_layout}, &binding.set))
        return binding;
    for (uint32_t i = 0; i < count; i++) {
        vk_set_write write = {VK_SET_WRITE, NULL, binding.set, i + 1, 0, 1, VK_STORAGE_DESCRIPTOR, NULL, &ranges[i], NULL};
        gpu->vk.UpdateDescriptorSets(gpu->device, 1, &write, 0, NULL);
    }
    return binding;
}

TUNE_INTERNAL void tune_gpu_unbind(tune_gpu *gpu, const tune_binding *binding) {
    if (!is_forked(gpu)) gpu->vk.DestroyDescriptorPool(gpu->device, binding->pool, NULL);
}

/* Whether commands can be recorded. */
static int is_recording(tune_gpu *gpu) {
    if (!gpu->is_recording && !is_forked(gpu))
        gpu->is_recording = !VK(BeginCommandBuffer, gpu->commands, &(vk_begin){VK_BEGIN, NULL, VK_ONE_TIME, NULL});
    return !has_failed(gpu);
}

static void end_step(tune_gpu *gpu) {
    uint32_t stages = VK_COMPUTE_STAGE | VK_TRANSFER_STAGE;
    vk_barrier barrier = {VK_BARRIER, NULL, VK_DEVICE_WRITES, VK_DEVICE_WRITES | VK_DEVICE_READS};
    gpu->vk.CmdPipelineBarrier(gpu->commands, stages, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static void collect_marks(tune_gpu *gpu) {
    if (VK(GetQueryPoolResults, gpu->device, gpu->query_pool, 0, (uint32_t)gpu->marks, sizeof gpu->timestamps,
           gpu->timestamps, sizeof *gpu->timestamps, VK_WAIT_FOR_64_BITS))
        return;
    for (size_t i = 1; i < gpu->marks; i++) {
        uint64_t ticks = (gpu->timestamps[i] - gpu->timestamps[i - 1]) & (UINT64_MAX >> (64 - gpu->timestamp_bits));
        if (gpu->pending_marks[i]) *gpu->pending_marks[i] += 1e-9 * gpu->properties.floats[VK_TIMESTAMP_PERIOD] * (double)ticks;
    }
}

static void submit(tune_gpu *gpu) {
    if (gpu->is_recording) {
        vk_barrier to_host = {VK_BARRIER, NULL, VK_DEVICE_WRITES, VK_HOST_READS};
        gpu->vk.CmdPipelineBarrier(gpu->commands, VK_COMPUTE_STAGE | VK_TRANSFER_STAGE, VK_HOST_STAGE, 0, 1, &to_host, 0, NULL, 0, NULL);
        check_result(gpu, gpu->vk.EndCommandBuffer(gpu->commands), "vkEndCommandBuffer");
        (void)VK(QueueSubmit, gpu->queue, 1, &(vk_submit){.type = VK_SUBMIT, .count = 1, .commands = &gpu->commands}, 0);
        (void)VK(QueueWaitIdle, gpu->queue);
    }
    for (size_t i = 0; i < gpu->reads && !has_failed(gpu); i++)
        memcpy(gpu->pending_reads[i].to, gpu->mapped + gpu->pending_reads[i].from, gpu->pending_reads[i].bytes);
    if (gpu->marks) collect_marks(gpu);
    gpu->staged = gpu->reads = gpu->marks = gpu->is_recording = 0;
}

TUNE_INTERNAL int tune_gpu_finish(tune_gpu *gpu, char *error) {
    submit(gpu);
    if (!has_failed(gpu)) return 0;
    strcpy(error, gpu->failure);
    if (!gpu->is_lost) *gpu->failure = 0;
    return -1;
}

TUNE_INTERNAL void tune_gpu_copy(tune_gpu *gpu, const tune_range *to, const tune_range *from) {
    if (!from->bytes || !is_recording(gpu)) return;
    gpu->vk.CmdCopyBuffer(gpu->commands, from->buffer, to->buffer, 1, &(vk_copy){from->offset, to->offset, from->bytes});
    end_step(gpu);
}

/* Room in the staging buffer for as many of the bytes as fit. */
static tune_range stage_some(tune_gpu *gpu, uint64_t bytes) {
    if (gpu->staged == STAGING_BYTES || gpu->reads == MOST_READS) submit(gpu);
    tune_range room = {gpu->staging->parts[0].buffer, gpu->staged, least(bytes, (uint32_t)(STAGING_BYTES - gpu->staged))};
    gpu->staged += (room.bytes + 63) / 64 * 64;
    return room;
}

TUNE_INTERNAL void tune_gpu_write(tune_gpu *gpu, const tune_range *to, const void *from) {
    for (uint64_t done = 0; done < to->bytes && is_recording(gpu);) {
        tune_range room = stage_some(gpu, to->bytes - done);
        memcpy(gpu->mapped + room.offset, (const char *)from + done, room.bytes);
        tune_gpu_copy(gpu, &(tune_range){to->buffer, to->offset + done, room.bytes}, &room);
        done += room.bytes;
    }
}

TUNE_INTERNAL void tune_gpu_read(tune_gpu *gpu, void *to, const tune_range *from) {
    for (uint64_t done = 0; done < from->bytes && is_recording(gpu);) {
        tune_range room = stage_some(gpu, from->bytes - done);
        tune_gpu_copy(gpu, &room, &(tune_range){from->buffer, from->offset + done, room.bytes});
        gpu->pending_reads[gpu->reads].to = (char *)to + done;
        gpu->pending_reads[gpu->reads].from = room.offset;
        gpu->pending_reads[gpu->reads++].bytes = room.bytes;
        done += room.bytes;
    }
}

TUNE_INTERNAL void tune_gpu_launch(tune_gpu *gpu, const tune_gpu_kernel *kernel, const tune_binding *binding,
                                   const uint32_t *grid, const int32_t *sizes, uint32_t size_count) {
    if (!is_recording(gpu)) return;
    int32_t pushed[1 + TUNE_GPU_MOST_SIZES] = {0};
    for (uint32_t i = 0; i < least(size_count, TUNE_GPU_MOST_SIZES); i++) pushed[1 + i] = sizes[i];
    gpu->vk.CmdBindPipeline(gpu->commands, VK_COMPUTE_POINT, kernel->pipeline);
    gpu->vk.CmdBindDescriptorSets(gpu->commands, VK_COMPUTE_POINT, kernel->layout, 0, 1, &binding->set, 0, NULL);
    for (uint32_t first = 0; first < grid[0]; first += MOST_BLOCKS) {
        pushed[0] = (int32_t)first;
        gpu->vk.CmdPushConstants(gpu->commands, kernel->layout, VK_COMPUTE_SHADER, 0, sizeof pushed, pushed);
        gpu->vk.CmdDispatch(gpu->commands, least(grid[0] - first, MOST_BLOCKS), grid[1], grid[2]);
    }
    end_step(gpu);
}

TUNE_INTERNAL void tune_gpu_mark(tune_gpu *gpu, double *seconds) {
    if (!gpu->timestamp_bits) (void)GPU_FAIL(gpu, "the Vulkan device has no timestamps, so it gives no times");
    if (!is_recording(gpu)) return;
    if (!gpu->marks) gpu->vk.CmdResetQueryPool(gpu->commands, gpu->query_pool, 0, MOST_MARKS);
    gpu->vk.CmdWriteTimestamp(gpu->commands, VK_LAST_STAGE, gpu->query_pool, (uint32_t)gpu->marks);
    gpu->pending_marks[gpu->marks++] = seconds;
    if (gpu->marks < MOST_MARKS) return;
    submit(gpu);
    tune_gpu_mark(gpu, NULL);
}

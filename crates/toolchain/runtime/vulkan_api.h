/* The part of Vulkan 1.1 that computes. Layouts and numbers are the specification's. A handle is a
 * pointer if functions dispatch on it, and otherwise 64 bits. */

typedef uint64_t vk_handle;

/* Most structures start with their type and a pointer to extensions. */
#define VK_HEAD uint32_t type; const void *next
enum {
    VK_APPLICATION = 0, VK_INSTANCE = 1, VK_QUEUE = 2, VK_DEVICE = 3, VK_SUBMIT = 4, VK_ALLOCATION = 5,
    VK_QUERY_POOL = 11, VK_BUFFER = 12, VK_SHADER = 16, VK_STAGE = 18, VK_PIPELINE = 29,
    VK_PIPELINE_LAYOUT = 30, VK_SET_LAYOUT = 32, VK_SET_POOL = 33, VK_SET = 34, VK_SET_WRITE = 35,
    VK_COMMAND_POOL = 39, VK_COMMANDS = 40, VK_BEGIN = 42, VK_BARRIER = 46,
};
enum {
    VK_VERSION_1_1 = 1 << 22 | 1 << 12,
    VK_OUT_OF_HOST_MEMORY = -1, VK_OUT_OF_DEVICE_MEMORY = -2, VK_DEVICE_LOST = -4,
    VK_INTEGRATED_GPU = 1, VK_DISCRETE_GPU = 2, VK_VIRTUAL_GPU = 3, VK_CPU = 4,
    VK_COMPUTE_QUEUE = 2, VK_COMPUTE_SHADER = 0x20, VK_COMPUTE_POINT = 1, VK_STORAGE_DESCRIPTOR = 7,
    VK_DEVICE_LOCAL = 1, VK_HOST_VISIBLE = 2, VK_HOST_COHERENT = 4, VK_HOST_CACHED = 8,
    VK_COPY_AND_STORAGE_USAGE = 0x1 | 0x2 | 0x20, VK_RESETTABLE = 2, VK_ONE_TIME = 1,
    VK_TIMESTAMP_QUERY = 2, VK_WAIT_FOR_64_BITS = 1 | 2,
    VK_COMPUTE_STAGE = 0x800, VK_TRANSFER_STAGE = 0x1000, VK_LAST_STAGE = 0x2000, VK_HOST_STAGE = 0x4000,
    VK_DEVICE_WRITES = 0x40 | 0x1000, VK_DEVICE_READS = 0x20 | 0x800, VK_HOST_READS = 0x2000,
};

typedef struct { VK_HEAD; const char *name; uint32_t version; const char *engine; uint32_t engine_version, api; } vk_application;
typedef struct {
    VK_HEAD; uint32_t flags; const vk_application *application;
    uint32_t layer_count; const void *layers; uint32_t extension_count; const void *extensions;
} vk_instance;
typedef struct { VK_HEAD; uint32_t flags, family, count; const float *priorities; } vk_queue;
typedef struct {
    VK_HEAD; uint32_t flags, queue_count; const vk_queue *queues;
    uint32_t layer_count; const void *layers; uint32_t extension_count; const void *extensions;
    const uint32_t *features;
} vk_device;
enum { VK_FEATURE_COUNT = 55, VK_ROBUST_BUFFER_ACCESS = 0 };

/* VkPhysicalDeviceProperties, whose limits are found by their positions among its words. */
typedef union {
    struct { uint32_t api, driver, vendor, id, kind; char name[256]; };
    uint32_t words[206];
    float floats[206];
    uint64_t alignment;
} vk_properties;
enum {
    VK_MOST_BUFFER_BYTES = 81, VK_MOST_BUFFERS = 93, VK_MOST_SHARED_BYTES = 128, VK_MOST_THREADS = 132,
    VK_MOST_THREADS_X = 133, VK_MOST_THREADS_Y = 134, VK_TIMESTAMP_PERIOD = 180,
};

typedef struct { uint32_t flags, count, timestamp_bits, granularity[3]; } vk_family;
typedef struct {
    uint32_t type_count; struct { uint32_t flags, heap; } types[32];
    uint32_t heap_count; struct { uint64_t bytes; uint32_t flags; } heaps[16];
} vk_memories;
typedef struct { uint64_t bytes, alignment; uint32_t types; } vk_requirements;
typedef struct { VK_HEAD; uint64_t bytes; uint32_t memory_type; } vk_allocation;
typedef struct { VK_HEAD; uint32_t flags; uint64_t bytes; uint32_t usage, sharing, family_count; const void *families; } vk_buffer;
typedef struct { uint64_t from, to, bytes; } vk_copy;
typedef struct { VK_HEAD; uint32_t flags; size_t bytes; const uint32_t *code; } vk_shader;
typedef struct { VK_HEAD; uint32_t flags, stage; vk_handle shader; const char *name; const void *specialization; } vk_stage;
typedef struct { VK_HEAD; uint32_t flags; vk_stage stage; vk_handle layout, base; int32_t base_index; } vk_pipeline;
typedef struct { uint32_t stages, offset, bytes; } vk_push_range;
typedef struct {
    VK_HEAD; uint32_t flags, set_count; const vk_handle *sets; uint32_t range_count; const vk_push_range *ranges;
} vk_pipeline_layout;
typedef struct { uint32_t number, kind, count, stages; const void *samplers; } vk_binding;
typedef struct { VK_HEAD; uint32_t flags, count; const vk_binding *bindings; } vk_set_layout;
typedef struct { uint32_t kind, count; } vk_pool_size;
typedef struct { VK_HEAD; uint32_t flags, most_sets, size_count; const vk_pool_size *sizes; } vk_set_pool;
typedef struct { VK_HEAD; vk_handle pool; uint32_t count; const vk_handle *layouts; } vk_set;
typedef struct {
    VK_HEAD; vk_handle set; uint32_t binding, element, count, kind;
    const void *images; const tune_range *buffers; const void *views;
} vk_set_write;
typedef struct { VK_HEAD; uint32_t flags, family; } vk_command_pool;
typedef struct { VK_HEAD; vk_handle pool; uint32_t level, count; } vk_commands;
typedef struct { VK_HEAD; uint32_t flags; const void *inheritance; } vk_begin;
typedef struct { VK_HEAD; uint32_t before, after; } vk_barrier;
typedef struct { VK_HEAD; uint32_t flags, kind, count, statistics; } vk_query_pool;
typedef struct {
    VK_HEAD; uint32_t wait_count; const void *waits, *stages;
    uint32_t count; void *const *commands; uint32_t signal_count; const void *signals;
} vk_submit;

#define VK_MADE(F, Name, info)                                                                     \
    F(int, Create##Name, void *, const info *, const void *, vk_handle *)                          \
    F(void, Destroy##Name, void *, vk_handle, const void *)

#define VK_FUNCTIONS(F)                                                                            \
    F(void, DestroyInstance, void *, const void *)                                                 \
    F(int, EnumeratePhysicalDevices, void *, uint32_t *, void **)                                  \
    F(void, GetPhysicalDeviceProperties, void *, vk_properties *)                                  \
    F(void, GetPhysicalDeviceMemoryProperties, void *, vk_memories *)                              \
    F(void, GetPhysicalDeviceQueueFamilyProperties, void *, uint32_t *, vk_family *)               \
    F(int, CreateDevice, void *, const vk_device *, const void *, void **)                         \
    F(void, DestroyDevice, void *, const void *)                                                   \
    F(void, GetDeviceQueue, void *, uint32_t, uint32_t, void **)                                   \
    F(int, QueueSubmit, void *, uint32_t, const vk_submit *, vk_handle)                            \
    F(int, QueueWaitIdle, void *)                                                                  \
    F(int, AllocateMemory, void *, const vk_allocation *, const void *, vk_handle *)               \
    F(void, FreeMemory, void *, vk_handle, const void *)                                           \
    F(int, MapMemory, void *, vk_handle, uint64_t, uint64_t, uint32_t, void **)                    \
    VK_MADE(F, Buffer, vk_buffer)                                                                  \
    F(void, GetBufferMemoryRequirements, void *, vk_handle, vk_requirements *)                     \
    F(int, BindBufferMemory, void *, vk_handle, vk_handle, uint64_t)                               \
    VK_MADE(F, ShaderModule, vk_shader)                                                            \
    VK_MADE(F, DescriptorSetLayout, vk_set_layout)                                                 \
    VK_MADE(F, PipelineLayout, vk_pipeline_layout)                                                 \
    VK_MADE(F, DescriptorPool, vk_set_pool)                                                        \
    VK_MADE(F, CommandPool, vk_command_pool)                                                       \
    VK_MADE(F, QueryPool, vk_query_pool)                                                           \
    F(int, CreateComputePipelines, void *, vk_handle, uint32_t, const vk_pipeline *, const void *, vk_handle *) \
    F(void, DestroyPipeline, void *, vk_handle, const void *)                                      \
    F(int, AllocateDescriptorSets, void *, const vk_set *, vk_handle *)                            \
    F(void, UpdateDescriptorSets, void *, uint32_t, const vk_set_write *, uint32_t, const void *)  \
    F(int, AllocateCommandBuffers, void *, const vk_commands *, void **)                           \
    F(int, BeginCommandBuffer, void *, const vk_begin *)                                           \
    F(int, EndCommandBuffer, void *)                                                               \
    F(int, GetQueryPoolResults, void *, vk_handle, uint32_t, uint32_t, size_t, void *, uint64_t, uint32_t) \
    F(void, CmdBindPipeline, void *, uint32_t, vk_handle)                                          \
    F(void, CmdBindDescriptorSets, void *, uint32_t, vk_handle, uint32_t, uint32_t, const vk_handle *, uint32_t, const void *) \
    F(void, CmdPushConstants, void *, vk_handle, uint32_t, uint32_t, uint32_t, const void *)       \
    F(void, CmdDispatch, void *, uint32_t, uint32_t, uint32_t)                                     \
    F(void, CmdCopyBuffer, void *, vk_handle, vk_handle, uint32_t, const vk_copy *)                \
    F(void, CmdPipelineBarrier, void *, uint32_t, uint32_t, uint32_t, uint32_t, const vk_barrier *, uint32_t, const void *, uint32_t, const void *) \
    F(void, CmdResetQueryPool, void *, vk_handle, uint32_t, uint32_t)                              \
    F(void, CmdWriteTimestamp, void *, uint32_t, vk_handle, uint32_t)

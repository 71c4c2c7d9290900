/* Stands before the Vulkan loader that REAL names. Its device is lost at the submission in LOST_AT. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static int (*real_submit)(void *, uint32_t, const void *, uint64_t);

static int submit(void *queue, uint32_t count, const void *work, uint64_t fence) {
    static int made;
    return ++made >= atoi(getenv("LOST_AT")) ? -4 : real_submit(queue, count, work, fence);
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
    void *(*find)(void *, const char *) = dlsym(dlopen(REAL, RTLD_NOW), "vkGetInstanceProcAddr");
    if (strcmp(name, "vkQueueSubmit")) return find(instance, name);
    real_submit = find(instance, name);
    return submit;
}

/* Extends the emulator's driver to all that `tune` calls. It compiles modules as they are loaded,
 * makes times up, and leaves out replays that would change nothing.
 *
 * The functions that it wraps or replaces get other names while that driver is included. */
#define cuModuleLoadData base_load_module
#define cuModuleUnload base_unload_module
#define cuModuleGetFunction base_get_function
#define cuMemFree_v2 base_free
#define cuMemcpyHtoDAsync_v2 base_upload
#define cuMemcpyDtoDAsync_v2 base_copy
#define cuLaunchKernel base_launch
#define cuGraphLaunch base_replay
#define cuEventCreate base_create_event
#define cuEventRecord base_record_event
#define cuEventElapsedTime base_elapsed_time
#define cuEventDestroy_v2 base_destroy_event
#include "driver.c"
#undef cuModuleLoadData
#undef cuModuleUnload
#undef cuModuleGetFunction
#undef cuMemFree_v2
#undef cuMemcpyHtoDAsync_v2
#undef cuMemcpyDtoDAsync_v2
#undef cuLaunchKernel
#undef cuGraphLaunch
#undef cuEventCreate
#undef cuEventRecord
#undef cuEventElapsedTime
#undef cuEventDestroy_v2

#include <limits.h>
#include <stdint.h>

#include "image.h"

enum {
  INVALID_IMAGE = 200,
  /* The worker's timeout grows with a task's best time, and this makes room for emulation. */
  LAUNCH_MILLISECONDS = 200,
  REMEMBERED_LAUNCHES = 1024,
};

EXPORT int cuCtxSetCurrent(void *context) {
  context_depth = context != NULL;
  return SUCCESS;
}

/* What has run */

/* The launches since memory last changed in another way. The latest overwrite the earliest. */
static Node history[REMEMBERED_LAUNCHES];
static size_t history_count;

/* Copies on the device that still equal their source. The worker rotates constants through such. */
typedef struct {
  char *to, *from;
  size_t bytes;
} Copy;
static Copy *copies;
static size_t copy_count;

static int overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes) {
  return a < b + b_bytes && b < a + a_bytes;
}

static int was_used(const Region *region) {
  if (history_count > REMEMBERED_LAUNCHES) return 1;
  for (Node *node = history; node < history + history_count; node++)
    for (int i = 0; i < MOST_ARGUMENTS; i++)
      if (overlap(node->arguments[i], 1, region->start, region->bytes)) return 1;
  return 0;
}

static void note_change(const void *start, size_t bytes) {
  if (was_used(allocation_of(start, bytes))) history_count = 0;
  for (size_t i = copy_count; i--;)
    if (overlap(start, bytes, copies[i].to, copies[i].bytes) ||
        overlap(start, bytes, copies[i].from, copies[i].bytes))
      copies[i] = copies[--copy_count];
}

static void *original(void *address) {
  for (Copy *copy = copies; copy < copies + copy_count; copy++)
    if (copy->to == address) return copy->from;
  return address;
}

static int same_kernel(const Launch *a, const Launch *b) {
  return a->entry == b->entry && !memcmp(a->grid, b->grid, sizeof a->grid) &&
         !memcmp(a->block, b->block, sizeof a->block);
}

static int repeats(const Node *later, const Node *earlier) {
  for (int i = 0; i < MOST_ARGUMENTS; i++)
    if (later->arguments[i] != earlier->arguments[i] &&
        original(later->arguments[i]) != earlier->arguments[i])
      return 0;
  return same_kernel(&later->launch, &earlier->launch);
}

/* The launches of one run, in a graph that may hold many runs of a program. */
static size_t run_length(const Node *graph, size_t launches) {
  const Node *second_run = graph;
  for (size_t length = 1; length < launches; length++) {
    second_run = second_run->next;
    if (launches % length) continue;
    const Node *later = second_run, *earlier = graph;
    for (; later && repeats(later, earlier); later = later->next)
      earlier = earlier->next == second_run ? graph : earlier->next;
    if (!later) return length;
  }
  return launches;
}

static int ran_last(const Node *node, size_t length) {
  if (length > history_count || length > REMEMBERED_LAUNCHES) return 0;
  for (size_t i = history_count - length; i < history_count; i++, node = node->next) {
    const Node *past = &history[i % REMEMBERED_LAUNCHES];
    if (!same_kernel(&node->launch, &past->launch) ||
        memcmp(node->arguments, past->arguments, sizeof node->arguments))
      return 0;
  }
  return 1;
}

/* Modules */

static void *compile(const char *text) {
  char source[] = FOLDER "/textXXXXXX", command[2 * PATH_MAX], library[PATH_MAX] = "";
  FILE *file = fdopen(mkstemp(source), "w");
  if (!file) return NULL;
  fputs(text, file);
  if (fclose(file)) return NULL;
  snprintf(command, sizeof command, "'" FOLDER "/compile' '%s' </dev/null", source);
  FILE *answer = popen(command, "r");
  if (!answer) return NULL;
  int answered = fscanf(answer, "%4095[^\n]", library) == 1;
  pclose(answer);
  return answered ? dlopen(library, RTLD_NOW) : NULL;
}

EXPORT int cuModuleLoadData(void **module, const char *image) {
  READY();
  if (strncmp(image, IMAGE_MARK, strlen(IMAGE_MARK))) {
    fputs("the stand-in driver runs only what was also built under tests/stand_in/run\n", stderr);
    return INVALID_IMAGE;
  }
  return (*module = compile(image + strlen(IMAGE_MARK))) ? SUCCESS : INVALID_IMAGE;
}

EXPORT int cuModuleUnload(void *module) {
  /* Another module's kernels may get the same addresses. */
  history_count = 0;
  return dlclose(module) ? INVALID_VALUE : SUCCESS;
}

static void *module_symbol(void *module, const char *prefix, const char *name) {
  char symbol[512];
  snprintf(symbol, sizeof symbol, "%s%s", prefix, name);
  return dlsym(module, symbol);
}

EXPORT int cuModuleGetFunction(Function **function, void *module, const char *name) {
  READY();
  const int *count = module_symbol(module, "emulated_count_", name);
  if (!count || *count > MOST_ARGUMENTS) return NOT_FOUND;
  if (!(*function = malloc(sizeof **function))) return OUT_OF_MEMORY;
  **function = (Function){module_symbol(module, "emulated_entry_", name), *count, STATIC_SHARED_BYTES};
  return SUCCESS;
}

/* The base driver calls this. Each module has its own machine.c, which knows its shared memory. */
void emulated_launch(Launch *launch) {
  Dl_info place;
  dladdr(launch->entry, &place);
  void *module = dlopen(place.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  ((void (*)(Launch *))dlsym(module, "emulated_launch"))(launch);
  dlclose(module);
  Node *past = &history[history_count++ % REMEMBERED_LAUNCHES];
  past->launch = *launch;
  memcpy(past->arguments, launch->arguments, sizeof past->arguments);
}

/* Memory */

EXPORT int cuMemFree_v2(void *memory) {
  Region *region = allocation_of(memory, 1);
  if (region) note_change(region->start, region->bytes);
  return base_free(memory);
}

EXPORT int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
  if (allocation_of(to, bytes) && memcmp(to, from, bytes)) note_change(to, bytes);
  return base_upload(to, from, bytes, stream);
}

EXPORT int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t bytes, void *stream) {
  int status = base_copy(to, from, bytes, stream);
  if (status) return status;
  note_change(to, bytes);
  Copy *longer = realloc(copies, (copy_count + 1) * sizeof(Copy));
  if (!longer) return OUT_OF_MEMORY;
  copies = longer;
  copies[copy_count++] = (Copy){to, from, bytes};
  return SUCCESS;
}

EXPORT int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream) {
  READY();
  if (!allocation_of(to, bytes) || capture_end) return INVALID_VALUE;
  note_change(to, bytes);
  memset(to, value, bytes);
  return SUCCESS;
}

/* Launches and their made-up times */

static uint64_t launch_count, captured_count;

EXPORT int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned width,
                          unsigned height, unsigned depth, unsigned shared_bytes, void *stream,
                          void ***arguments, void **extra) {
  *(capture_end ? &captured_count : &launch_count) += 1;
  return base_launch(function, x, y, z, width, height, depth, shared_bytes, stream, arguments, extra);
}

/* A program never writes its inputs, so a run straight after an equal run changes nothing. */
EXPORT int cuGraphLaunch(Node *graph, void *stream) {
  READY();
  size_t launches = 0;
  for (Node *node = graph; node; node = node->next) launches++;
  launch_count += launches;
  size_t length = run_length(graph, launches);
  if (ran_last(graph, length)) return SUCCESS;
  for (Node *node = graph; length--; node = node->next) {
    Node alone = *node;
    alone.next = NULL;
    base_replay(&alone, stream);
  }
  return SUCCESS;
}

EXPORT int cuEventCreate(uint64_t **event, unsigned flags) {
  READY();
  return (*event = calloc(1, sizeof **event)) ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT int cuEventRecord(uint64_t *event, void *stream) {
  READY();
  *event = launch_count;
  return SUCCESS;
}

/* Only differences between the events of one graph mean anything. */
EXPORT int cuEventRecordWithFlags(uint64_t *event, void *stream, unsigned flags) {
  READY();
  *event = captured_count;
  return capture_end && flags == 1 ? SUCCESS : INVALID_VALUE;
}

EXPORT int cuEventSynchronize(uint64_t *event) {
  READY();
  return SUCCESS;
}

/* As on a GPU, it is never zero. */
EXPORT int cuEventElapsedTime(float *milliseconds, uint64_t *start, uint64_t *end) {
  READY();
  *milliseconds = LAUNCH_MILLISECONDS * (*end > *start ? *end - *start : 1);
  return SUCCESS;
}

EXPORT int cuEventDestroy_v2(uint64_t *event) {
  free(event);
  return SUCCESS;
}

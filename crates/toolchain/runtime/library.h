/* The tables that describe a built library, and what a back end does with them.
 *
 * A library is one translation unit: this header, spans.c, its tables, shapes.c, a back end, flow.c,
 * library.c, and the exported functions.
 * The tables are tune_places, tune_steps, tune_entries and tune_weights, with
 * the constants TUNE_PLACES, TUNE_STEPS, TUNE_ENTRIES, TUNE_WEIGHT_BYTES, TUNE_TALLIES, and, for the
 * entry that needs most, TUNE_ARENA_BYTES. */
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TUNE_HIDDEN __attribute__((visibility("hidden")))
#define TUNE_EXPORT __attribute__((visibility("default")))

/* glibc 2.34 gave these functions new versions when it moved them into libc. Asking for the first
 * versions lets a library that is linked on a new system load on an older one. */
#if defined(TUNE_SHARED) && defined(__GLIBC__)
#ifdef __x86_64__
#define TUNE_FIRST_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5");
#else
#define TUNE_FIRST_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.17");
#endif
TUNE_FIRST_VERSION(pthread_create)
TUNE_FIRST_VERSION(pthread_join)
TUNE_FIRST_VERSION(pthread_sigmask)
TUNE_FIRST_VERSION(pthread_attr_setstacksize)
TUNE_FIRST_VERSION(pthread_once)
TUNE_FIRST_VERSION(dlopen)
TUNE_FIRST_VERSION(dlsym)
TUNE_FIRST_VERSION(dlerror)
TUNE_FIRST_VERSION(dlclose)
#endif

enum { TUNE_ERROR_BYTES = 512 };

/* Writes why a call failed, and is -1. */
#define TUNE_FAIL(error, ...) (snprintf(error, TUNE_ERROR_BYTES, __VA_ARGS__), -1)

typedef enum {
    TUNE_WEIGHTS, TUNE_ARENA, TUNE_KEPT, TUNE_SETUP, TUNE_INPUT, TUNE_OUTPUT, TUNE_SIZE
} tune_region;

typedef struct {
    tune_region region;
    /* A byte offset, the position of an input or output, or a number for size_value. */
    size_t at;
} tune_place;

/* One kernel call. The back end has a table of its own, in the same order, of how to launch it. */
typedef struct {
    uint32_t first_place, place_count, layer;
} tune_step;

typedef struct {
    /* Steps first_prepare..first_run run once, and first_run..end for every inference. */
    uint32_t first_prepare, first_run, end;
    uint32_t inputs, outputs, constants, layers;
    const size_t *input_bytes, *output_bytes, *constant_bytes;
    /* Where each of the caller's constants is copied before the prepare steps. */
    const tune_place *constant_places;
    size_t kept_bytes, setup_bytes;
} tune_entry;

/* Where sizes or the path vary, TUNE_FLOW is defined, there is one entry, and a run follows
 * tune_actions. Its sizes are numbers for size_value. */
typedef enum {
    TUNE_LAUNCH, TUNE_SET, TUNE_READ, TUNE_REQUIRE, TUNE_COPY, TUNE_JUMP_UNLESS
} tune_action_kind;

typedef struct {
    tune_action_kind kind;
    /* A step, a symbol, an action to go on at, or whether the inputs' shapes decide a requirement. */
    uint32_t subject;
    uint32_t sizes[3];
    const char *text;
    tune_place from, to;
} tune_action;

typedef struct {
    long long low, high;
    int is_state;
    const char *name;
} tune_symbol;

/* The inputs, and then the outputs. */
typedef struct {
    uint32_t first_extent, rank, bytes, bytes_before_run;
    const char *name;
} tune_port;

typedef struct {
    uint32_t size;
    /* The symbol that it is, or -1. */
    int symbol;
} tune_extent;

typedef struct tune_backend tune_backend;
typedef struct tune_frame tune_frame;
typedef struct tune_spans tune_spans;

/* Pointers have been checked. A function that fails writes why to error, and returns NULL or -1. */
static tune_backend *backend_open(int threads, char *error);
static void backend_close(tune_backend *backend);
/* Called before an entry's first run, and again whenever its constants change. */
static int backend_prepare(tune_backend *backend, int entry, const void *const *constants,
                           char *error);
/* The outputs cover `written`, which may overlap inputs. Unless it is NULL, adds each step's time to
 * layer_seconds. */
static int backend_execute(tune_backend *backend, int entry, const void *const *inputs,
                           void *const *outputs, const tune_spans *written, double *layer_seconds,
                           char *error);
/* The entry with the bytes that its inputs and outputs have in the next run. */
static const tune_entry *backend_entry(tune_backend *backend, int entry);
/* Copies the start of the first entry's kept memory, where a network counts clamped indices. */
static int backend_read_tallies(tune_backend *backend, uint32_t *tallies, char *error);

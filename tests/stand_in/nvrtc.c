/* NVRTC, but for a program's machine code it gives the program's text, which the stand-in can run.
 *
 * The real library still compiles the text, so errors and register counts are its own. It is linked
 * to this one, and so the loader finds there every function that is not here. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "image.h"
#include "machine.h"

enum { SUCCESS = 0, OUT_OF_MEMORY = 1, INVALID_PROGRAM = 4 };

/* `tune` finishes with one program on a thread before it starts the next. */
static __thread void *latest;
static __thread char *image;

EXPORT int nvrtcCreateProgram(void **program, const char *text, const char *name, int header_count,
                              const char *const *headers, const char *const *header_names) {
  __typeof__(&nvrtcCreateProgram) create = dlsym(RTLD_NEXT, "nvrtcCreateProgram");
  int status = create(program, text, name, header_count, headers, header_names);
  if (status) return status;
  char *marked;
  if (asprintf(&marked, IMAGE_MARK "%s", text) < 0) return OUT_OF_MEMORY;
  free(image);
  image = marked;
  latest = *program;
  return SUCCESS;
}

EXPORT int nvrtcGetCUBINSize(void *program, size_t *bytes) {
  if (!program || program != latest) return INVALID_PROGRAM;
  *bytes = strlen(image) + 1;
  return SUCCESS;
}

EXPORT int nvrtcGetCUBIN(void *program, char *code) {
  if (!program || program != latest) return INVALID_PROGRAM;
  strcpy(code, image);
  return SUCCESS;
}

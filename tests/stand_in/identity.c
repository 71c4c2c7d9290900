/* What the stand-in says of itself: a V100's numbers, under a name that nobody can mistake. */
#include <stdio.h>

#include "machine.h"

enum { SUCCESS = 0, INVALID_VALUE = 1 };

/* By their numbers in cuda.h. */
static const struct {
  int which, value;
} attributes[] = {
    {1, 1024},      /* Threads of a block */
    {8, 48 << 10},  /* Shared bytes of a block */
    {12, 64 << 10}, /* Registers of a block */
    {13, 1530000},  /* Clock, in kHz */
    {16, 80},       /* Multiprocessors */
    {18, 0},        /* Whether it shares the CPU's memory */
    {36, 877000},   /* Memory clock, in kHz */
    {37, 4096},     /* Bits of the memory bus */
    {38, 6 << 20},  /* Bytes of L2 */
    {39, 2048},     /* Threads of a multiprocessor */
    {75, 7},        /* Compute capability, major */
    {76, 0},        /* Compute capability, minor */
    {81, 96 << 10}, /* Shared bytes of a multiprocessor */
};

EXPORT int cuDeviceGetAttribute(int *value, int which, int device) {
  for (size_t i = 0; i < sizeof attributes / sizeof *attributes; i++) {
    if (attributes[i].which != which) continue;
    *value = attributes[i].value;
    return SUCCESS;
  }
  return INVALID_VALUE;
}

EXPORT int cuDeviceGetName(char *name, int bytes, int device) {
  snprintf(name, bytes, "Stand-in GPU (made-up times)");
  return SUCCESS;
}

EXPORT int cuDriverGetVersion(int *version) {
  *version = 12090;
  return SUCCESS;
}

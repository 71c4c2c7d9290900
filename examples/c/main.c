/* Calls the library of dense.tasks, and checks it against plain loops. */
#include <stdio.h>

#include "dense.h"

enum { ROWS = 16, DEPTH = 256, COLUMNS = 128 };

static float x[ROWS][DEPTH], w[COLUMNS][DEPTH], b[COLUMNS], y[ROWS][COLUMNS];

_Static_assert(sizeof x == DENSE_INPUT_0_BYTES && sizeof y == DENSE_OUTPUT_0_BYTES, "shapes");

/* The values are small whole numbers, so the sums are exact in any order. */
static void fill(void) {
    for (int k = 0; k < DEPTH; k++) {
        for (int i = 0; i < ROWS; i++) x[i][k] = (float)((i + k) % 5 - 2);
        for (int j = 0; j < COLUMNS; j++) w[j][k] = (float)(j * k % 7 - 3);
    }
    for (int j = 0; j < COLUMNS; j++) b[j] = (float)j;
}

static int count_wrong(void) {
    int wrong = 0;
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < COLUMNS; j++) {
            float sum = b[j];
            for (int k = 0; k < DEPTH; k++) sum += x[i][k] * w[j][k];
            wrong += y[i][j] != (sum > 0 ? sum : 0);
        }
    }
    return wrong;
}

int main(void) {
    const void *constants[] = {w, b}, *inputs[] = {x};
    void *outputs[] = {y};
    fill();

    dense *layer = dense_create(0);
    int failed =
        !layer || dense_set_constants(layer, constants) || dense_run(layer, inputs, outputs);
    if (failed) fprintf(stderr, "%s\n", dense_error(layer));
    dense_destroy(layer);
    if (failed) return 1;

    int wrong = count_wrong();
    printf("%d of %d values are wrong\n", wrong, ROWS * COLUMNS);
    return wrong != 0;
}

/* Holds the C interface to its promises. It is linked with `two` (both tasks) and `one` (the
 * second), and with wrappers that count allocations. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "allocations.h"
#include "one.h"
#include "two.h"

enum { LENGTH = 5001 };

static void *feed_state_back(void *threads) {
    one *handle = one_create(*(int *)threads);
    assert(handle && allocations > 0);
    float storage[LENGTH + 1], *state = storage + 1, doubled[LENGTH];
    for (int i = 0; i < LENGTH; i++) state[i] = (float)i;
    const void *inputs[] = {state};
    void *outputs[] = {state, doubled};
    allocations = 0;
    for (int run = 0; run < 100; run++) assert(one_run(handle, inputs, outputs) == 0);
    assert(allocations == 0);
    for (int i = 0; i < LENGTH; i++) assert(state[i] == i + 100 && doubled[i] == 2 * (5099 - i));
    one_destroy(handle);
    return NULL;
}

static void constants_are_copied_and_can_change(two *handle) {
    static float x[5 * 37], w[19 * 37], y[5 * 19];
    const void *inputs[] = {x}, *constants[] = {w};
    void *outputs[] = {y};
    assert(two_task0_run(handle, inputs, outputs) != 0);
    assert(strstr(two_error(handle), "set_constants"));
    for (int i = 0; i < 5 * 37; i++) x[i] = 1;
    for (int value = 1; value <= 2; value++) {
        for (int i = 0; i < 19 * 37; i++) w[i] = (float)value;
        assert(two_task0_set_constants(handle, constants) == 0);
        memset(w, 0, sizeof w);
        assert(two_task0_run(handle, inputs, outputs) == 0);
        for (int i = 0; i < 5 * 19; i++) assert(y[i] == 37 * value);
    }
}

static void mistakes_are_explained(two *handle) {
    static float x[LENGTH], y[LENGTH];
    assert(two_task1_run(handle, (const void *[]){NULL}, (void *[]){x, y}) != 0);
    assert(!strcmp(two_error(handle), "input 0 is NULL"));
    assert(two_task1_run(handle, (const void *[]){x}, (void *[]){y, y}) != 0);
    assert(!strcmp(two_error(handle), "outputs 0 and 1 overlap"));
    assert(two_task1_run(NULL, NULL, NULL) != 0);
    assert(!two_create(-1) && strstr(two_error(NULL), "thread count"));
    two_destroy(NULL);
}

int main(void) {
    int counts[] = {0, 1, 7};
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) assert(!pthread_create(&threads[i], NULL, feed_state_back, &counts[i]));
    two *handle = two_create(0);
    assert(handle);
    constants_are_copied_and_can_change(handle);
    mistakes_are_explained(handle);
    two_destroy(handle);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    return 0;
}

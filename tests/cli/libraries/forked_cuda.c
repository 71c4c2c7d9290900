/* Forks around a CUDA library, and prints what the child's calls say. */
#include <assert.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

static char a[GUEST_INPUT_0_BYTES], product[GUEST_OUTPUT_0_BYTES];

static int run(guest *handle) {
    return guest_run(handle, (const void *[]){a, a}, (void *[]){product});
}

static void await_child(void) {
    int status;
    assert(wait(&status) > 0 && status == 0);
}

int main(void) {
    if (!fork()) return run(guest_create(0));
    await_child();
    guest *handle = guest_create(0);
    if (!fork()) {
        assert(run(handle) && !guest_create(0));
        printf("%s\n%s\n", guest_error(handle), guest_error(NULL));
        guest_destroy(handle);
        return 0;
    }
    await_child();
    return run(handle);
}

/* Puts the buffers of `many`, whose output N is its input N reversed, plus N, at random places of
 * one array, and holds the library to a comparison of all pairs. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "many.h"

enum { PORTS = MANY_OUTPUTS, LENGTH = MANY_OUTPUT_0_BYTES / sizeof(float), ROOM = 400 };

int main(void) {
    many *handle = many_create(1);
    int refused = 0, rounds = 2000;
    for (int round = 0; round < rounds; round++) {
        float memory[ROOM + LENGTH];
        const void *inputs[PORTS];
        void *outputs[PORTS];
        int from[PORTS], to[PORTS], overlap = 0;
        for (int i = 0; i < ROOM + LENGTH; i++) memory[i] = (float)i;
        for (int port = 0; port < PORTS; port++) {
            inputs[port] = memory + (from[port] = rand() % ROOM);
            outputs[port] = memory + (to[port] = rand() % ROOM);
            for (int other = 0; other < port; other++) overlap |= abs(to[port] - to[other]) < LENGTH;
        }
        assert(!many_run(handle, inputs, outputs) == !overlap);
        assert(!overlap || strstr(many_error(handle), "overlap"));
        refused += overlap;
        for (int port = 0; port < PORTS && !overlap; port++)
            for (int i = 0; i < LENGTH; i++)
                assert(memory[to[port] + i] == from[port] + LENGTH - 1 - i + port);
    }
    assert(refused > 0 && refused < rounds);
    many_destroy(handle);
    return 0;
}

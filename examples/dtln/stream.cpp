// Streams 16 kHz mono float32 audio from stdin to stdout through DTLN's second stage.
#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "dtln.h"

constexpr size_t kFrame = 512, kHop = 128;
using Frame = std::array<float, kFrame>;
static_assert(sizeof(Frame) == DTLN_INPUT_0_BYTES && sizeof(Frame) == DTLN_OUTPUT_0_BYTES);

// Drops the oldest hop, and returns where the newest goes, which is silent.
static float *advance(Frame &frame) {
    auto newest = std::copy(frame.begin() + kHop, frame.end(), frame.begin());
    std::fill(newest, frame.end(), 0.0f);
    return &*newest;
}

int main() {
    std::unique_ptr<dtln, decltype(&dtln_destroy)> model(dtln_create(0), dtln_destroy);
    Frame window{}, cleaned{}, overlapped{};
    std::array<float, DTLN_INPUT_1_BYTES / sizeof(float)> state{};
    // The LSTMs' state is both an input and an output, so each frame leaves it for the next.
    const void *inputs[] = {window.data(), state.data()};
    void *outputs[] = {cleaned.data(), state.data()};

    while (size_t samples = std::fread(advance(window), sizeof(float), kHop, stdin)) {
        if (!model || dtln_run(model.get(), inputs, outputs) != 0) {
            std::fprintf(stderr, "%s\n", dtln_error(model.get()));
            return 1;
        }
        advance(overlapped);
        for (size_t i = 0; i < kFrame; i++) overlapped[i] += cleaned[i];
        if (std::fwrite(overlapped.data(), sizeof(float), samples, stdout) != samples) return 1;
        std::fflush(stdout);
    }
}

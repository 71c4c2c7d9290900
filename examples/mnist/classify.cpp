// Prints the digit in each 28 by 28 binary PGM image.
#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>

#include "mnist.h"

using Image = std::array<float, 28 * 28>;
using Scores = std::array<float, 10>;
static_assert(sizeof(Image) == MNIST_INPUT_0_BYTES && sizeof(Scores) == MNIST_OUTPUT_0_BYTES);

static bool read_image(const char *path, Image &image) {
    std::ifstream file(path, std::ios::binary);
    std::string magic;
    int width = 0, height = 0, white = 0;
    (file >> magic >> width >> height >> white).ignore();
    if (magic != "P5" || width != 28 || height != 28 || white != 255) return false;
    for (float &pixel : image) pixel = static_cast<float>(file.get()) / 255;
    return file.good();
}

int main(int argc, char **argv) {
    std::unique_ptr<mnist, decltype(&mnist_destroy)> model(mnist_create(0), mnist_destroy);
    Image image;
    Scores scores;
    const void *inputs[] = {image.data()};
    void *outputs[] = {scores.data()};
    for (int i = 1; i < argc; i++) {
        if (!read_image(argv[i], image)) {
            std::cerr << argv[i] << " is not a 28 by 28 binary PGM image\n";
            return 1;
        }
        if (!model || mnist_run(model.get(), inputs, outputs) != 0) {
            std::cerr << mnist_error(model.get()) << '\n';
            return 1;
        }
        auto digit = std::max_element(scores.begin(), scores.end()) - scores.begin();
        std::cout << argv[i] << ": " << digit << '\n';
    }
}

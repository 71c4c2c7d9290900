// Prints the faces in PPM images of any size: left, top, width, height and score.
#include <cstdio>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "faces.h"

// YuNet halves its image five times.
static int64_t padded(int64_t extent) { return (extent + 31) / 32 * 32; }

int main(int count, char **paths) {
    std::unique_ptr<faces, decltype(&faces_destroy)> model(faces_create(0), faces_destroy);
    std::vector<float> planes(FACES_INPUT_0_BYTES / sizeof(float));
    std::vector<float> boxes(FACES_OUTPUT_0_BYTES / sizeof(float));
    std::vector<float> scores(FACES_OUTPUT_1_BYTES / sizeof(float));
    const void *inputs[] = {planes.data()};
    void *outputs[] = {boxes.data(), scores.data()};
    auto fail = [](const char *path, const char *cause) {
        std::fprintf(stderr, "%s: %s\n", path, cause);
        return 1;
    };

    for (char **path = paths + 1; path < paths + count; path++) {
        std::ifstream file(*path, std::ios::binary);
        std::string magic;
        int width, height, top;
        if (!(file >> magic >> width >> height >> top).ignore() || magic != "P6" || top != 255)
            return fail(*path, "it is not a binary PPM image of bytes, without comments");
        const int64_t shape[] = {1, 3, padded(height), padded(width)}, *shapes[] = {shape};
        if (!model || faces_set_shapes(model.get(), shapes) != 0)
            return fail(*path, faces_error(model.get()));

        // The model takes a plane of blue, one of green and one of red.
        planes.assign(planes.size(), 0);
        for (int y = 0; y < height; y++)
            for (int x = 0; x < width; x++)
                for (int plane : {2, 1, 0}) planes[(plane * shape[2] + y) * shape[3] + x] = file.get();
        if (!file) return fail(*path, "it is cut short");
        if (faces_run(model.get(), inputs, outputs) != 0) return fail(*path, faces_error(model.get()));

        for (int64_t face = 0; face < faces_output_shape(model.get(), 0)[0]; face++) {
            const float *box = &boxes[4 * face];
            std::printf("%s: %.0f %.0f %.0f %.0f %.2f\n", *path, box[0] - box[2] / 2,
                        box[1] - box[3] / 2, box[2], box[3], scores[face]);
        }
    }
}

// Reads a prompt's token numbers from stdin, and prints the likeliest ones that follow it:
// generate COUNT [END_TOKEN]
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <memory>
#include <vector>

#include "language.h"

int main(int count, char **arguments) {
    const long most = count > 1 ? std::atol(arguments[1]) : 50;
    const long end = count > 2 ? std::atol(arguments[2]) : -1;
    std::unique_ptr<language, decltype(&language_destroy)> model(language_create(0), language_destroy);
    std::vector<int64_t> tokens(std::istream_iterator<int64_t>(std::cin), {});
    std::vector<float> logits(LANGUAGE_OUTPUT_0_BYTES / sizeof(float));

    // The cache is in the handle, so each run takes only the tokens that it has not seen.
    for (long made = 0; made < most; made++) {
        const int64_t shape[] = {1, static_cast<int64_t>(tokens.size())}, *shapes[] = {shape};
        const void *inputs[] = {tokens.data()};
        void *outputs[] = {logits.data()};
        if (!model || language_set_shapes(model.get(), shapes) != 0 ||
            language_run(model.get(), inputs, outputs) != 0) {
            std::cerr << language_error(model.get()) << '\n';
            return 1;
        }
        tokens = {std::max_element(logits.begin(), logits.end()) - logits.begin()};
        if (tokens[0] == end) break;
        std::cout << tokens[0] << std::endl;
    }
}

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target/", ".ci/cache/", "examples/digits/mnist_*", "tuned.mjs"] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.browser, ...globals.node } } },
];

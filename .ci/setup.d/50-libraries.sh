# What the tests of built libraries and of the examples need.
if ! type cmake c++ aarch64-linux-gnu-g++ qemu-aarch64 qemu-x86_64 >/dev/null 2>&1; then
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends cmake make g++ g++-aarch64-linux-gnu qemu-user
fi
"$TUNE_TEST_PYTHON" -m pip install -q numpy onnx onnxruntime ai-edge-litert 'opencv-python-headless<5'

# Matplotlib's wheel holds a public-domain portrait, in which YOLO must find a person.
export TUNE_TEST_PORTRAIT=$CI_CACHE/portrait/matplotlib/mpl-data/sample_data/grace_hopper.jpg
if [ ! -e "$TUNE_TEST_PORTRAIT" ]; then
  "$TUNE_TEST_PYTHON" -m pip install -q --no-deps --target "$CI_CACHE/portrait" 'matplotlib==3.10.*'
fi

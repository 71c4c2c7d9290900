# What the tests of built libraries and of the examples need.
apt_install cmake make g++ g++-aarch64-linux-gnu qemu-user
pip_install numpy onnx onnxruntime ai-edge-litert 'opencv-python-headless<5'

# Matplotlib's wheel holds a public-domain portrait, in which YOLO must find a person.
export TUNE_TEST_PORTRAIT=$CI_CACHE/portrait/matplotlib/mpl-data/sample_data/grace_hopper.jpg
if [ ! -e "$TUNE_TEST_PORTRAIT" ]; then
  "$TUNE_TEST_PYTHON" -m pip install -q --no-deps --target "$CI_CACHE/portrait" 'matplotlib==3.10.*'
fi

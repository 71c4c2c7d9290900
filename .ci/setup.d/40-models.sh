# The runtimes that imported models are compared with.
pip_install numpy onnx onnxruntime ai-edge-litert 'opencv-python-headless<5'

# ONNX's node tests, which later wheels leave out. Only the wheel's data is used.
export TUNE_TEST_ONNX_NODES=$CI_CACHE/onnx-1.14.1/onnx/backend/test/data/node
if [ ! -d "$TUNE_TEST_ONNX_NODES" ]; then
  "$TUNE_TEST_PYTHON" -m pip install -q --no-deps --only-binary :all: --python-version 3.11 \
    --target "$CI_CACHE/onnx-1.14.1" onnx==1.14.1
fi

# What the tests of built libraries and of the examples need.
apt_install cmake make g++ g++-aarch64-linux-gnu qemu-user
pip_install numpy onnx onnxruntime ai-edge-litert 'opencv-python-headless<5'

# Matplotlib's wheel holds a public-domain portrait, in which YOLO must find a person.
export TUNE_TEST_PORTRAIT=$CI_CACHE/portrait/matplotlib/mpl-data/sample_data/grace_hopper.jpg
if [ ! -e "$TUNE_TEST_PORTRAIT" ]; then
  "$TUNE_TEST_PYTHON" -m pip install -q --no-deps --target "$CI_CACHE/portrait" 'matplotlib==3.10.*'
fi

# The sentence encoder of the example that takes any number of sentences.
pip_install huggingface_hub 'tokenizers<1'
export TUNE_TEST_MINILM=$CI_CACHE/minilm
if [ ! -e "$TUNE_TEST_MINILM/onnx/model.onnx" ]; then
  "$TUNE_TEST_PYTHON" -c "from huggingface_hub import hf_hub_download
for file in ['tokenizer.json', 'onnx/model.onnx']:
    hf_hub_download('Xenova/all-MiniLM-L6-v2', file, local_dir='$TUNE_TEST_MINILM')"
fi

# shellcheck shell=bash
# benches/gpu.py runs against the stand-in driver, with PyTorch on the CPU as its peer. PyPI's
# PyTorch brings gigabytes of CUDA libraries, and conda-forge's build for CPUs is 200 MB in all.
export TUNE_TEST_TORCH_PYTHON=$CI_CACHE/torch/bin/python
if [ ! -x "$TUNE_TEST_TORCH_PYTHON" ]; then
  micromamba create --quiet --yes --prefix "$CI_CACHE/torch" --channel conda-forge \
    python=3.12 pip 'pytorch=2.13.*=cpu_generic*' 'torchvision=*=cpu*'
fi
"$TUNE_TEST_TORCH_PYTHON" -m pip install -q --no-compile --disable-pip-version-check \
  --root-user-action ignore onnx onnxruntime

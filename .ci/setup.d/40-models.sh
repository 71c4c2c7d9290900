# The runtimes that imported models are compared with, and `onnx`, which makes its node tests.
pip_install numpy onnx onnxruntime ai-edge-litert 'opencv-python-headless<5'

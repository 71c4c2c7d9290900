# The runtimes that imported models are compared with, and `onnx`, which makes its node tests.
# That imports ml_dtypes, whose version 0.7 adds most of a second to each start of Python.
pip_install numpy onnx 'ml_dtypes<0.7' onnxruntime ai-edge-litert 'opencv-python-headless<5'

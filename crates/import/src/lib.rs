//! ONNX, TFLite and Darknet readers.

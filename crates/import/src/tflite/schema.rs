//! The fields that are read, by the names and positions that TFLite's `schema.fbs` gives them.
//!
//! A union takes two positions: its type, and then its table.

use super::flatbuffer::Field;

macro_rules! tables {
    ($($table:ident { $($position:literal $field:ident),* })*) => {$(
        pub(super) enum $table {}

        impl $table {
            $(pub const $field: Field = Field($position);)*
        }
    )*};
}

tables! {
    Model { 1 OPERATOR_CODES, 2 SUBGRAPHS, 4 BUFFERS }
    SubGraph { 0 TENSORS, 1 INPUTS, 2 OUTPUTS, 3 OPERATORS }
    OperatorCode { 0 DEPRECATED_BUILTIN_CODE, 1 CUSTOM_CODE, 3 BUILTIN_CODE }
    Operator { 0 OPCODE_INDEX, 1 INPUTS, 2 OUTPUTS, 4 BUILTIN_OPTIONS, 5 CUSTOM_OPTIONS }
    Buffer { 0 DATA, 1 OFFSET, 2 SIZE }
    Tensor {
        0 SHAPE, 1 TYPE, 2 BUFFER, 3 NAME, 4 QUANTIZATION, 5 IS_VARIABLE, 6 SPARSITY,
        7 SHAPE_SIGNATURE, 10 EXTERNAL_BUFFER
    }
    QuantizationParameters { 2 SCALE, 3 ZERO_POINT, 4 DETAILS_TYPE, 6 QUANTIZED_DIMENSION }
    SparsityParameters { 0 TRAVERSAL_ORDER, 1 BLOCK_MAP, 2 DIM_METADATA }
    DimensionMetadata {
        0 FORMAT, 1 DENSE_SIZE, 2 ARRAY_SEGMENTS_TYPE, 3 ARRAY_SEGMENTS, 4 ARRAY_INDICES_TYPE,
        5 ARRAY_INDICES
    }
    SparseIndexVector { 0 VALUES }

    // The options of the three convolutions and of pooling all begin with these.
    WindowOptions { 0 PADDING, 1 STRIDE_W, 2 STRIDE_H }
    Conv2DOptions { 3 FUSED_ACTIVATION_FUNCTION, 4 DILATION_W_FACTOR, 5 DILATION_H_FACTOR }
    DepthwiseConv2DOptions { 4 FUSED_ACTIVATION_FUNCTION, 5 DILATION_W_FACTOR, 6 DILATION_H_FACTOR }
    TransposeConvOptions { 3 FUSED_ACTIVATION_FUNCTION }
    Pool2DOptions { 3 FILTER_WIDTH, 4 FILTER_HEIGHT, 5 FUSED_ACTIVATION_FUNCTION }

    // Those of Sub, Mul and Div begin alike.
    AddOptions { 0 FUSED_ACTIVATION_FUNCTION }
    BatchMatMulOptions { 0 ADJ_X, 1 ADJ_Y }
    ConcatenationOptions { 0 AXIS, 1 FUSED_ACTIVATION_FUNCTION }
    CumsumOptions { 0 EXCLUSIVE, 1 REVERSE }
    DepthToSpaceOptions { 0 BLOCK_SIZE }
    FullyConnectedOptions { 0 FUSED_ACTIVATION_FUNCTION, 1 WEIGHTS_FORMAT, 2 KEEP_NUM_DIMS }
    GatherOptions { 0 AXIS, 1 BATCH_DIMS }
    GeluOptions { 0 APPROXIMATE }
    LeakyReluOptions { 0 ALPHA }
    LocalResponseNormalizationOptions { 0 RADIUS, 1 BIAS, 2 ALPHA, 3 BETA }
    MirrorPadOptions { 0 MODE }
    PackOptions { 1 AXIS }
    ReducerOptions { 0 KEEP_DIMS }
    ReshapeOptions { 0 NEW_SHAPE }
    ResizeBilinearOptions { 2 ALIGN_CORNERS, 3 HALF_PIXEL_CENTERS }
    ResizeNearestNeighborOptions { 0 ALIGN_CORNERS, 1 HALF_PIXEL_CENTERS }
    SoftmaxOptions { 0 BETA }
    SpaceToDepthOptions { 0 BLOCK_SIZE }
    SqueezeOptions { 0 SQUEEZE_DIMS }
    StridedSliceOptions {
        0 BEGIN_MASK, 1 END_MASK, 2 ELLIPSIS_MASK, 3 NEW_AXIS_MASK, 4 SHRINK_AXIS_MASK, 5 OFFSET
    }
    UnidirectionalSequenceLSTMOptions {
        0 FUSED_ACTIVATION_FUNCTION, 1 CELL_CLIP, 3 TIME_MAJOR, 5 DIAGONAL_RECURRENT_TENSORS
    }
    UnpackOptions { 1 AXIS }
    CallOnceOptions { 0 INIT_SUBGRAPH_INDEX }
    IfOptions { 0 THEN_SUBGRAPH_INDEX, 1 ELSE_SUBGRAPH_INDEX }
    VarHandleOptions { 0 CONTAINER, 1 SHARED_NAME }
    WhileOptions { 0 COND_SUBGRAPH_INDEX, 1 BODY_SUBGRAPH_INDEX }
}

use super::{EmulatedModule, Emulator, Fault};

const KERNELS: &str = r#"
#define KERNEL(barrier, source) { \
  __shared__ float tile[64]; \
  tile[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x]; \
  barrier; \
  y[blockIdx.x * 64 + threadIdx.x] = tile[source]; }
extern "C" __global__ void reverse(float *x, float *y) {KERNEL(__syncthreads(), 63 - threadIdx.x)}
extern "C" __global__ void no_barrier(float *x, float *y) {KERNEL(, 63 - threadIdx.x)}
extern "C" __global__ void past_tile(float *x, float *y) {KERNEL(__syncthreads(), 64 - threadIdx.x)}
extern "C" __global__ void divergent(float *x, float *y) {
  KERNEL(if (threadIdx.x < 40) __syncthreads(), threadIdx.x)
}
extern "C" __global__ void early_refill(float *x, float *y) {
  __shared__ float tile[64];
  for (int k = 0; k < 2; k++) {
    tile[threadIdx.x] = x[k * 64 + threadIdx.x];
    __syncthreads();
    y[blockIdx.x * 64 + threadIdx.x] = tile[63 - threadIdx.x];
  }
}
extern "C" __global__ void past_buffer(float *x, float *y) {
  y[blockIdx.x * 64 + threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x + 1];
}
extern "C" __global__ void same_output(float *x, float *y) { y[threadIdx.x] = x[blockIdx.x]; }
extern "C" __global__ void misaligned(float *x, float *y) {
  y[blockIdx.x * 64 + threadIdx.x] = (*(float4 *)&x[threadIdx.x]).y;
}
extern "C" __global__ void unfilled(float *x, float *y) {
  __shared__ float tile[64];
  if (blockIdx.x == 0) tile[threadIdx.x] = 1;
  y[blockIdx.x * 64 + threadIdx.x] = tile[threadIdx.x];
}
extern "C" __global__ void warp_sum(float *x, float *y) {
  float sum = x[blockIdx.x * 64 + threadIdx.x];
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
  y[blockIdx.x * 64 + threadIdx.x] = sum;
}
extern "C" __global__ void wrong_mask(float *x, float *y) {
  if (threadIdx.x < 16) y[blockIdx.x * 64 + threadIdx.x] = __shfl_xor_sync(0xffffffff, 1.f, 1);
}
"#;

/// Runs two blocks of 64 threads on the numbers 0 to 127.
fn run(module: &mut EmulatedModule, kernel: &str) -> Result<Vec<f32>, Fault> {
    let mut x: Vec<u8> = (0..128u8).flat_map(|value| f32::from(value).to_le_bytes()).collect();
    let mut y = vec![0; x.len()];
    module.launch(kernel, [2, 1, 1], [64, 1, 1], 0, (&mut [&mut x, &mut y], &[]))?;
    Ok(y.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect())
}

#[test]
fn runs_right_kernels_and_names_the_faults_of_wrong_ones() {
    let mut module = Emulator::new().unwrap().compile(KERNELS).unwrap();
    for (kernel, cause) in [
        ("no_barrier", "race: it writes shared memory"),
        ("early_refill", "race: it reads shared memory"),
        ("same_output", "another block wrote"),
        ("past_tile", "out of bounds: line 9"),
        ("past_buffer", "block (1, 0, 0), thread 63: out of bounds"),
        ("divergent", "divergent barrier"),
        ("misaligned", "thread 1: misaligned"),
        ("wrong_mask", "lanes that do not take part"),
        ("absent", "no such kernel"),
    ] {
        let fault = run(&mut module, kernel).expect_err(kernel).to_string();
        assert!(fault.contains(cause), "{fault}");
    }

    let reversed: Vec<f32> = (0..128u8).map(|index| f32::from(index ^ 63)).collect();
    assert_eq!(run(&mut module, "reverse").unwrap(), reversed);
    let sums: Vec<f32> = (0..128u16).map(|index| f32::from(index / 32 * 1024 + 496)).collect();
    assert_eq!(run(&mut module, "warp_sum").unwrap(), sums);
    let unfilled = run(&mut module, "unfilled").unwrap();
    assert!(unfilled[0] == 1.0 && unfilled[64].is_nan());
}

//! The real GPU's back end, against the emulator's stand-in for the driver.

use tune_backend::Compiled;
use tune_codegen::{Call, Launch, Manifest, Role, Storage};
use tune_records::FailureKind;
use tune_toolchain::Emulator;

use super::driver::{Context, Device, DriverError};
use super::gpu::GpuExecutor;
use crate::{Argument, Caches, Executor, Setup};

const KERNELS: &str = r#"
extern "C" __global__ void twice(const int *x, int *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
extern "C" __global__ void add(const int *a, const int *b, int *y) { y[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x]; }
extern "C" __global__ void overrun(const int *a, const int *b, int *y) { y[threadIdx.x + 1] = 0; }
extern "C" __global__ void wild(const int *a, const int *b, int *y) { y[1 << 28] = 0; }
"#;

/// What the worker calls and libraries do not. It is a Xavier NX with 1 KB of L2, every timing is
/// 1 ms, and filling no bytes gives a status that no driver has yet.
const MORE_OF_THE_DRIVER: &str = r#"
#define API extern "C" __attribute__((visibility("default"), no_sanitize("thread"))) int
API cuCtxPushCurrent_v2(void *);
API cuCtxSetCurrent(void *context) { return cuCtxPushCurrent_v2(context); }
API cuDriverGetVersion(int *version) { *version = 11040; return 0; }
API cuDeviceGetName(char *name, int, int) { name[0] = 'X'; return 0; }
API cuDeviceGetAttribute(int *value, int which, int) {
  enum { KILOHERTZ = 13, MULTIPROCESSORS = 16, IS_INTEGRATED = 18, L2_BYTES = 38, MAJOR = 75, MINOR = 76 };
  *value = which == MAJOR ? 7 : which == MINOR ? 2 : which == MULTIPROCESSORS ? 6 : which == KILOHERTZ ? 1109000
         : which == L2_BYTES ? 1024 : which == IS_INTEGRATED;
  return 0;
}
API cuMemsetD8Async(char *to, unsigned char value, unsigned long bytes, void *) {
  __builtin_memset(to, value, bytes);
  return bytes ? 0 : 98765;
}
API cuEventCreate(void **event, unsigned) { *event = 0; return 0; }
API cuEventRecord(void *, void *) { return 0; }
API cuEventSynchronize(void *) { return 0; }
API cuEventElapsedTime(float *milliseconds, void *, void *) { *milliseconds = 1; return 0; }
"#;

/// Doubles its constant ahead of time, and then calls `symbol` on its input and that.
fn program(symbol: &str) -> Compiled {
    let launch = Launch::Gpu { grid: [1; 3], block: [64, 1, 1], shared_bytes: 0 };
    let call = |symbol: &str, buffers: &[usize]| Call {
        symbol: symbol.into(),
        buffers: buffers.into(),
        sizes: Vec::new(),
        launch,
    };
    let roles = [Role::Argument(0), Role::Argument(1), Role::Prepared, Role::Argument(2)];
    let manifest = Manifest {
        buffers: roles.map(|role| Storage { bytes: 256, role }).into(),
        prepare: vec![call("twice", &[1, 2])],
        run: vec![call(symbol, &[0, 2, 3])],
        scaling: None,
    };
    Compiled { manifest, code: vec![0] }
}

#[test]
fn the_gpu_back_end_checks_times_and_reports_faults() {
    if Device::open().err() != Some(DriverError::Missing) {
        return eprintln!("skipped: this machine has a real CUDA driver");
    }
    let _driver =
        Emulator::new().unwrap().stand_in_for_driver(&[KERNELS, MORE_OF_THE_DRIVER]).unwrap();
    let executor = GpuExecutor::open().unwrap();
    assert_eq!(super::gpu_name().unwrap(), "X");
    let gpu = executor.identity().machine.gpu.unwrap();
    assert_eq!((gpu.arch, gpu.multiprocessors, gpu.lanes_per_multiprocessor), (72, 6, 64));
    assert_eq!(gpu.memory_gigabytes_per_second, 59.7);
    let unknown = Context::new(&Device::open().unwrap()).unwrap().fill(0, 0, 0).unwrap_err();
    assert!(unknown.to_string().contains("error 98765"), "{unknown}");

    let times = |factor: i32| {
        (0..64).flat_map(|value: i32| (factor * value).to_le_bytes()).collect::<Vec<u8>>()
    };
    let (input, constant) = (times(1), times(10));
    let setup = |caches| {
        let arguments =
            vec![Argument::Input(&input), Argument::Constant(&constant), Argument::Output];
        Setup { arguments, key: 1, threads: 1, caches }
    };
    let [add, overrun, wild] = ["add", "overrun", "wild"].map(program);
    let mut many_kernels = add.clone();
    many_kernels.manifest.run = vec![add.manifest.run[0].clone(); 40];
    let warm = Caches::default();
    // Cold constants make a graph of five runs, one on each copy, and a flush times each run alone.
    for (caches, milliseconds) in [
        (warm, 1.0),
        (Caches { network_constant_bytes: 1 << 20, ..warm }, 0.8),
        (Caches { flush: true, ..warm }, 4.0),
    ] {
        let mut loaded = executor.load(&add, &setup(caches)).unwrap();
        assert!((loaded.time(4).unwrap() * 1e3 - milliseconds).abs() < 1e-9, "{caches:?}");
        loaded.run().unwrap();
        assert_eq!(loaded.output(2), times(21));
    }
    let cold = setup(Caches { network_constant_bytes: 1 << 20, ..warm });
    let seconds = |program| executor.load(program, &cold).unwrap().time(4).unwrap();
    assert_eq!(seconds(&many_kernels), seconds(&add));
    let failure = |program| {
        executor.load(program, &setup(warm)).and_then(|mut loaded| loaded.run()).unwrap_err()
    };
    assert_eq!(failure(&overrun), FailureKind::Wrong.because("it wrote outside buffer 3"));
    assert_eq!(failure(&wild).kind, FailureKind::Crashed);
}

// What CUDA C takes for granted, for the host's C++ compiler. It includes nothing, so that a kernel
// compiles in a fraction of a second. machine.c implements the emulated_ functions.

#define __global__ __attribute__((noinline))
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("emulated_shared")))

struct uint3 { unsigned x, y, z; };
struct __align__(8) int2 { int x, y; };
struct __align__(16) int4 { int x, y, z, w; };
struct __align__(8) float2 { float x, y; };
struct __align__(16) float4 { float x, y, z, w; };

extern "C" {
__attribute__((const)) unsigned emulated_index(int which);
void emulated_barrier(int line);
unsigned long long emulated_shuffle(unsigned mask, unsigned long long bits, unsigned source_lane);
__attribute__((const)) float half_to_float(unsigned short bits);
__attribute__((const)) unsigned short double_to_half(double value);

#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(sqrt)
UNARY(exp) UNARY(log) UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin)
UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(fmin) BINARY(fmax)
#undef UNARY
#undef BINARY
}

#define threadIdx (uint3{emulated_index(0), emulated_index(1), emulated_index(2)})
#define blockIdx (uint3{emulated_index(3), emulated_index(4), emulated_index(5)})
#define __syncthreads() emulated_barrier(__LINE__)

#define BUILT_IN static inline __attribute__((always_inline))

BUILT_IN float2 make_float2(float x, float y) { return {x, y}; }
BUILT_IN float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
BUILT_IN int2 make_int2(int x, int y) { return {x, y}; }
BUILT_IN int4 make_int4(int x, int y, int z, int w) { return {x, y, z, w}; }
template <class T> BUILT_IN T min(T a, T b) { return a < b ? a : b; }
template <class T> BUILT_IN T max(T a, T b) { return a > b ? a : b; }
BUILT_IN unsigned short float_to_half(float value) { return double_to_half(value); }

BUILT_IN float __int_as_float(int bits) {
  union { int bits; float value; } both = {bits};
  return both.value;
}

BUILT_IN int __float2int_rz(float x) {
  return x != x ? 0 : x >= 2147483648.f ? 2147483647 : (int)max(x, -2147483648.f);
}

template <class T> BUILT_IN T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  union { unsigned long long bits; T value; } both = {0};
  both.value = value;
  both.bits = emulated_shuffle(mask, both.bits, (emulated_index(6) & -width) + (lane & (width - 1)));
  return both.value;
}

template <class T> BUILT_IN T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return __shfl_sync(mask, value, emulated_index(6) ^ lane_mask);
}

// The PTX instruction dp4a, in which each operand is signed or not.
template <class A, class B> BUILT_IN int dot4(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (A)(a >> shift) * (B)(b >> shift);
  return sum;
}
BUILT_IN int dp4a_s32_s32(int a, int b, int sum) { return dot4<signed char, signed char>(a, b, sum); }
BUILT_IN int dp4a_s32_u32(int a, int b, int sum) { return dot4<signed char, unsigned char>(a, b, sum); }
BUILT_IN int dp4a_u32_s32(int a, int b, int sum) { return dot4<unsigned char, signed char>(a, b, sum); }
BUILT_IN int dp4a_u32_u32(int a, int b, int sum) { return dot4<unsigned char, unsigned char>(a, b, sum); }

// Lets an entry point pass untyped pointers to a kernel.
struct EmulatedPointer {
  void *address;
  template <class T> __attribute__((always_inline)) operator T *() const { return (T *)address; }
};

#define EMULATED_ENTRY(kernel, count, ...)                                                        \
  extern "C" __attribute__((visibility("default"))) const int emulated_count_##kernel = count;    \
  extern "C" __attribute__((visibility("default"), no_sanitize("thread")))                        \
  void emulated_entry_##kernel(EmulatedPointer *p) { kernel(__VA_ARGS__); }

#line 1 "kernels.cu"

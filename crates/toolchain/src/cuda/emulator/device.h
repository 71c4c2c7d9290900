// What CUDA C takes for granted, for the host's C++ compiler. It includes nothing, so that a kernel
// compiles in a fraction of a second. machine.c implements the emulated_ functions.

#define __global__ __attribute__((noinline))
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("emulated_shared")))

struct uint3 { unsigned x, y, z; };
struct __align__(16) float4 { float x, y, z, w; };

extern "C" {
__attribute__((const)) unsigned emulated_index(int which);
void emulated_barrier(int line);
unsigned long long emulated_shuffle(unsigned mask, unsigned long long bits, unsigned source_lane);
void emulated_dynamic_shared(unsigned end);
void emulated_start_copy(void *to, const void *from, int bytes, bool exists);
void commit_copies();
void emulated_await_copies(int groups);
void emulated_load_matrices(unsigned *words, const void *row, int count, bool transposed);
void emulated_mma(const char *form, const unsigned *a, const unsigned *b, void *sums, int count);
void emulated_load_fragment(const char *form, unsigned *words, const void *from, int stride);
void store_fragment(int *matrix, const int *sums);
void __syncwarp();
// On a GPU, the printed text defines the conversions of halves by PTX instructions.
__attribute__((const)) float half_to_float(unsigned short bits);
__attribute__((const)) unsigned short double_to_half(double value);

#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(sqrt)
UNARY(exp) UNARY(log) UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin)
UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(atan2) BINARY(fmod)
#undef UNARY
#undef BINARY
}

#define threadIdx (uint3{emulated_index(0), emulated_index(1), emulated_index(2)})
#define blockIdx (uint3{emulated_index(3), emulated_index(4), emulated_index(5)})
#define __syncthreads() emulated_barrier(__LINE__)

#define BUILT_IN static inline __attribute__((always_inline))

#define EXTREMES(T)                                  \
  BUILT_IN T min(T a, T b) { return a < b ? a : b; } \
  BUILT_IN T max(T a, T b) { return a > b ? a : b; }
EXTREMES(int) EXTREMES(unsigned) EXTREMES(long long) EXTREMES(unsigned long long)

BUILT_IN unsigned short float_to_half(float value) { return double_to_half(value); }

BUILT_IN float __fsub_rn(float a, float b) { return a - b; }
BUILT_IN double __dsub_rn(double a, double b) { return a - b; }

BUILT_IN int __float2int_rz(float x) {
  return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : x <= -0x1p31f ? -0x7fffffff - 1 : (int)x;
}

BUILT_IN float __int_as_float(int bits) {
  union { int bits; float value; } both = {bits};
  return both.value;
}

BUILT_IN int __float_as_int(float value) {
  union { float value; int bits; } both = {value};
  return both.bits;
}

template <class T> BUILT_IN T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  union { unsigned long long bits; T value; } both = {0};
  both.value = value;
  both.bits = emulated_shuffle(mask, both.bits, emulated_index(6) ^ lane_mask);
  return both.value;
}

// As large as any GPU's. It takes room only in a module that uses it.
BUILT_IN char *all_shared() {
  __shared__ __align__(16) char bytes[227 << 10];
  return bytes;
}

template <class T> BUILT_IN T &dynamic_shared(int start) {
  emulated_dynamic_shared(start + sizeof(T));
  return *(T *)(all_shared() + start);
}

template <int BYTES> BUILT_IN void start_copy(void *to, const void *from, bool exists) {
  emulated_start_copy(to, from, BYTES, exists);
}

template <int GROUPS> BUILT_IN void await_copies() { emulated_await_copies(GROUPS); }

template <int N, bool TRANSPOSED> BUILT_IN void load_matrices(unsigned *words, const void *row) {
  emulated_load_matrices(words, row, N, TRANSPOSED);
}

template <class T, class... More>
static __attribute__((no_sanitize("thread"))) void mma(const char *form, const unsigned *a,
                                                       const unsigned *b, T &first, More &...more) {
  T sums[] = {first, more...}, *next = sums + 1;
  emulated_mma(form, a, b, sums, 1 + sizeof...(more));
  first = sums[0];
  ((more = *next++), ...);
}

#define MMA_1_1(form, constraint, ...) mma(form, __VA_ARGS__)
#define MMA_2_1 MMA_1_1
#define MMA_2_2 MMA_1_1
#define MMA_4_2 MMA_1_1
#define WMMA_1_4 MMA_1_1
#define LOAD_FRAGMENT_1 emulated_load_fragment
#define LOAD_FRAGMENT_4 emulated_load_fragment

// Lets an entry point pass untyped pointers to a kernel.
struct EmulatedPointer {
  void *address;
  template <class T> __attribute__((always_inline)) operator T *() const { return (T *)address; }
  __attribute__((always_inline)) operator long long() const { return (long long)address; }
};

#define EMULATED_ENTRY(kernel, count, ...)                                                        \
  extern "C" __attribute__((visibility("default"))) const int emulated_count_##kernel = count;    \
  extern "C" __attribute__((visibility("default"), no_sanitize("thread")))                        \
  void emulated_entry_##kernel(EmulatedPointer *p) { kernel(__VA_ARGS__); }

#line 1 "kernels.cu"

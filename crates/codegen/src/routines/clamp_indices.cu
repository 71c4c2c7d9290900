// Each block counts the indices that it clamps in a tally of its own.
static __device__ void clamp_part(long long thread, const $VALUE *given, $VALUE *clamped, unsigned *tallies) {
  const long long extents[] = {$EXTENTS}, part = thread / $BLOCK;
  __shared__ unsigned counts[$BLOCK / 32];
  unsigned outside = 0;
  for (long long i = part * $PART + threadIdx.x; i < (part + 1) * $PART && i < $ELEMENTS; i += $BLOCK) {
    const long long extent = extents[i % $LENGTH];
    const bool is_low = given[i] < 0 && (long long)given[i] < -extent;
    const bool is_high = given[i] > 0 && (unsigned long long)given[i] >= (unsigned long long)extent;
    clamped[i] = is_low ? 0 : is_high ? ($VALUE)(extent - 1) : given[i];
    outside += is_low || is_high;
  }
  for (int lanes = 16; lanes; lanes /= 2) outside += __shfl_xor_sync(0xffffffff, outside, lanes);
  if (threadIdx.x % 32 == 0) counts[threadIdx.x / 32] = outside;
  __syncthreads();
  if (threadIdx.x) return;
  for (int warp = 1; warp < $BLOCK / 32; warp++) outside += counts[warp];
  tallies[part] = outside;
}

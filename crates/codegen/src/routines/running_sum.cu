// A long run is cut into parts. Their totals are scanned in the same way, and each part then starts
// from the sum of those before it.
template <long long LENGTH, bool REVERSE> struct Part {
  static constexpr long long count = (LENGTH + $PART - 1) / $PART;
  long long start, first;
  __device__ Part(long long thread)
      : start(thread / $INNER / count * LENGTH * $INNER + thread % $INNER), first(thread / $INNER % count * $PART) {}
  __device__ bool has(int step) const { return step < $PART && first + step < LENGTH; }
  __device__ long long at(int step) const {
    return start + (REVERSE ? LENGTH - 1 - first - step : first + step) * $INNER;
  }
};

template <long long LENGTH, bool REVERSE>
static __device__ void add_parts(long long thread, const $SUM *x, $SUM *totals) {
  const Part<LENGTH, REVERSE> part(thread);
  $SUM total = 0;
  for (int step = 0; part.has(step); step++) total += x[part.at(step)];
  totals[thread] = total;
}

template <long long LENGTH, bool REVERSE, bool EXCLUSIVE>
static __device__ void scan_parts(long long thread, const $SUM *x, $SUM *sums, const $SUM *before = 0) {
  const Part<LENGTH, REVERSE> part(thread);
  $SUM total = LENGTH > $PART ? before[thread] : 0;
  for (int step = 0; part.has(step); step++) {
    const $SUM next = total + x[part.at(step)];
    sums[part.at(step)] = EXCLUSIVE ? total : next;
    total = next;
  }
}

// A merge sort of positions that keeps only the best COUNT of each sorted part.
static __device__ bool beats($VALUE a, $VALUE b) {
  return $LARGEST ? a > b || (a != a && b == b) : b > a || (b != b && a == a);
}

// The parts of every run, each made of WIDTH elements. Runs that lie side by side stay so.
template <long long WIDTH> struct Parts {
  static constexpr long long count = ($LENGTH + WIDTH - 1) / WIDTH;
  static constexpr long long room = WIDTH < $COUNT ? WIDTH : $COUNT;
  static __device__ long long start(long long outer, long long part, long long column) {
    return (outer * count + part) * room * $INNER + column;
  }
  static __device__ int size(long long part) {
    return (int)max(0LL, min((long long)room, $LENGTH - part * WIDTH));
  }
};

// A thread sorts one part, by counting the elements that come before each.
template <long long WIDTH> static __device__ void sort_parts(long long thread, const $VALUE *x, int *sorted) {
  const long long column = thread % $INNER, part = thread / $INNER % Parts<WIDTH>::count;
  const long long outer = thread / $INNER / Parts<WIDTH>::count, first = part * WIDTH;
  x += (outer * $LENGTH + first) * $INNER + column;
  sorted += Parts<WIDTH>::start(outer, part, column);
  for (int i = 0; i < WIDTH && first + i < $LENGTH; i++) {
    int rank = 0;
    for (int j = 0; j < WIDTH && first + j < $LENGTH; j++)
      rank += j < i ? !beats(x[i * $INNER], x[j * $INNER]) : beats(x[j * $INNER], x[i * $INNER]);
    if (rank < $COUNT) sorted[rank * $INNER] = (int)first + i;
  }
}

// A thread finds by bisection where its SHARE of a merged part begins, and merges that much.
template <long long WIDTH, int SHARE>
static __device__ void merge_parts(long long thread, const $VALUE *x, const int *halves, int *merged) {
  typedef Parts<WIDTH / 2> Half;
  const long long shares = (Parts<WIDTH>::room + SHARE - 1) / SHARE, column = thread % $INNER;
  const long long part = thread / $INNER / shares % Parts<WIDTH>::count;
  const long long outer = thread / $INNER / shares / Parts<WIDTH>::count;
  const int first = (int)(thread / $INNER % shares * SHARE), size = Parts<WIDTH>::size(part);
  if (first >= size) return;
  const int left_size = Half::size(2 * part), right_size = Half::size(2 * part + 1);
  const int *left = halves + Half::start(outer, 2 * part, column), *right = left + Half::room * $INNER;
  x += outer * $LENGTH * $INNER + column;
  merged += Parts<WIDTH>::start(outer, part, column);
  int low = max(0, first - right_size), high = min(first, left_size);
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (beats(x[right[(first - middle - 1) * $INNER] * $INNER], x[left[middle * $INNER] * $INNER])) high = middle;
    else low = middle + 1;
  }
  for (int i = low, j = first - low; i + j - first < SHARE && i + j < size;) {
    int *slot = merged + (i + j) * $INNER;
    const bool takes_right = i == left_size ||
        (j < right_size && beats(x[right[j * $INNER] * $INNER], x[left[i * $INNER] * $INNER]));
    *slot = takes_right ? right[j++ * $INNER] : left[i++ * $INNER];
  }
}

var<workgroup> counts: array<i32, $LANES>;

// Each thread counts its own stretch, and then lists it after those of the threads before.
fn work(block: i32, lane: i32) {
  let extent = $LENGTH;
  let share = (extent + $LANES - 1) / $LANES;
  let end = min((lane + 1) * share, extent);
  var count = 0;
  for (var i = lane * share; i < end; i++) { count += i32(load0(i)); }
  counts[lane] = count;
  workgroupBarrier();
  count = 0;
  for (var other = 0; other < lane; other++) { count += counts[other]; }
  for (var i = lane * share; i < end; i++) {
    if load0(i) {
      count++;
      store1(count, i);
    }
  }
  if lane == $LANES - 1 { store1(0, count); }
}

var<workgroup> totals: array<$VALUE, $LANES>;

fn position(run: i32, step: i32) -> i32 {
  let extent = $LENGTH;
  let inner = $INNER;
  return (run / inner * extent + select(step, extent - 1 - step, $REVERSE)) * inner + run % inner;
}

// Each thread adds a stretch of one run, starting from the totals of the stretches before it.
fn work(block: i32, lane: i32) {
  let extent = $LENGTH;
  let run = block * ($LANES / $SHARERS) + lane / $SHARERS;
  let share = (extent + $SHARERS - 1) / $SHARERS;
  let first = lane % $SHARERS * share;
  let end = select(0, min(first + share, extent), run < $OUTER * $INNER);
  var a = $VALUE();
  if $SHARERS > 1 {
    for (var i = first; i < end; i++) {
      let b = load0(position(run, i));
      a = $JOINED;
    }
    totals[lane] = a;
    workgroupBarrier();
    a = $VALUE();
    for (var other = lane - lane % $SHARERS; other < lane; other++) {
      let b = totals[other];
      a = $JOINED;
    }
  }
  for (var i = first; i < end; i++) {
    let at = position(run, i);
    let b = load0(at);
    let next = $JOINED;
    store1(at, select(next, a, $EXCLUSIVE));
    a = next;
  }
}

// Each thread adds the elements of one run, in order.
fn work(block: i32, lane: i32) {
  let extent = $LENGTH;
  let inner = $INNER;
  let run = block * $LANES + lane;
  if run >= $OUTER * inner { return; }
  var a = $VALUE();
  for (var i = 0; i < extent; i++) {
    let at = (run / inner * extent + select(i, extent - 1 - i, $REVERSE)) * inner + run % inner;
    let b = load0(at);
    let next = $JOINED;
    store1(at, select(next, a, $EXCLUSIVE));
    a = next;
  }
}

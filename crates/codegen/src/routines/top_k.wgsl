fn is_above(a: $VALUE, b: $VALUE) -> bool { return $IS_ABOVE; }

// Each thread counts the elements that come before its own.
fn work(block: i32, lane: i32) {
  let extent = $LENGTH;
  let inner = $INNER;
  let count = $COUNT;
  let item = block * $LANES + lane;
  if item >= $OUTER * extent * inner { return; }
  let own = item / inner % extent;
  var rank = 0;
  for (var i = 0; (i < extent) & (rank < count); i++) {
    let pair = array(load0(item), load0(item + (i - own) * inner));
    let a = pair[i32($LARGEST)];
    let b = pair[i32(!$LARGEST)];
    rank += i32(is_above(a, b) | ((i < own) & !is_above(b, a)));
  }
  if rank < count { store1((item / inner / extent * count + rank) * inner + item % inner, own); }
}

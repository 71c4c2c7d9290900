var<workgroup> outside: atomic<u32>;

// Each block counts the indices that it clamps in a tally of its own.
fn work(block: i32, lane: i32) {
  var extents = array($EXTENTS);
  let count = $LENGTH;
  if lane == 0 { atomicStore(&outside, 0u); }
  workgroupBarrier();
  for (var i = block * $PART + lane; i < min((block + 1) * $PART, $OUTER * count * $INNER); i += $LANES) {
    let extent = extents[i % count];
    let given = load0(i);
    let wide = $WIDENED;
    let is_negative = $IS_SIGNED & wide_is_negative(wide);
    let is_outside = select(!unsigned_wide_less(wide, widened(extent)), signed_wide_less(wide, widened(-extent)), is_negative);
    let nearest = select(extent - 1, 0, is_negative);
    store1(i, select(given, $NARROWED, is_outside));
    if is_outside { atomicAdd(&outside, 1u); }
  }
  workgroupBarrier();
  if lane == 0 { store2(block, atomicLoad(&outside)); }
}

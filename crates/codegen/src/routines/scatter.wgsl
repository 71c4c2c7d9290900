// Each thread owns some positions, so the updates of one position happen in their order.
fn work(block: i32, lane: i32) {
  let extent = $LENGTH;
  for (var i = lane; i < extent; i += $LANES) { store3(i, load0(i)); }
  for (var i = 0; i < $COUNT; i++) {
    let at = load1(i);
    if (u32(at) >= u32(extent)) | (at % $LANES != lane) { continue; }
    let a = load3(at);
    let b = load2(i);
    store3(at, $JOINED);
  }
}

var<workgroup> next_kept: i32;

// The low corner and the high one.
fn corners(run: i32, extent: i32, box: i32) -> vec4<f32> {
  let at = 4 * run * extent + box;
  return vec4(load1(at), load1(at + extent), load1(at + 2 * extent), load1(at + 3 * extent));
}

fn area(sides: vec2<f32>) -> f32 { return unfused(sides.x * sides.y); }

// Each box that is kept strikes out the later ones that it overlaps.
fn work(run: i32, lane: i32) {
  let extent = $LENGTH;
  let start = run * extent;
  for (var i = lane; i < extent; i += $LANES) { store3(start + i, load0(start + i)); }
  var last = -1;
  for (var kept = 0.0f; kept < load2(0); kept += 1.0f) {
    storageBarrier();
    if lane == 0 {
      var i = last + 1;
      while (i < extent) && !load3(start + i) { i++; }
      next_kept = i;
    }
    last = workgroupUniformLoad(&next_kept);
    if last == extent { break; }
    let own = corners(run, extent, last);
    for (var i = last + 1 + lane; i < extent; i += $LANES) {
      let other = corners(run, extent, i);
      let sides = min(own.zw, other.zw) - max(own.xy, other.xy);
      let either = area(own.zw - own.xy) + area(other.zw - other.xy) - area(sides);
      if all(sides > vec2(0.0f)) && area(sides) / either > load2(1) { store3(start + i, false); }
    }
  }
  storageBarrier();
  for (var i = last + 1 + lane; i < extent; i += $LANES) { store3(start + i, false); }
}

fn tune_least(a: i32, b: i32) -> i32 { return min(a, b); }

fn tune_most(a: i32, b: i32) -> i32 { return max(a, b); }

// A division gives the quotient and the remainder. Both are 0 where the divisor is.
fn unsigned_division(a: u32, b: u32) -> vec2<u32> {
  return select(vec2(a / b, a % b), vec2(0u), b == 0u);
}

// Some drivers get the remainder of a negative number wrong.
fn signed_division(a: i32, b: i32) -> vec2<i32> {
  let parts = vec2<i32>(unsigned_division(u32(abs(a)), u32(abs(b))));
  return select(parts, -parts, vec2(((a ^ b) < 0), (a < 0)));
}

fn floored_division(a: i32, b: i32) -> vec2<i32> {
  let parts = signed_division(a, b);
  return select(parts, parts + vec2(-1, b), (parts.y != 0) & ((a ^ b) < 0));
}

fn tune_quotient(a: i32, b: i32) -> i32 { return floored_division(a, b).x; }

fn widened(a: i32) -> vec2<u32> { return vec2(u32(a), u32(a >> 31u)); }

fn wide_is_negative(a: vec2<u32>) -> bool { return i32(a.y) < 0; }

fn wide_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let low = a.x + b.x;
  return vec2(low, a.y + b.y + u32(low < a.x));
}

fn wide_subtract(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn wide_negated_if(a: vec2<u32>, negates: bool) -> vec2<u32> {
  return select(a, wide_subtract(vec2(0u), a), negates);
}

fn wide_multiply(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let p = vec2(a.x & 0xffffu, a.x >> 16u);
  let q = vec2(b.x & 0xffffu, b.x >> 16u);
  let first = p.y * q.x + ((p.x * q.x) >> 16u);
  let second = p.x * q.y + (first & 0xffffu);
  return vec2(a.x * b.x, p.y * q.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}

fn unsigned_wide_less(a: vec2<u32>, b: vec2<u32>) -> bool {
  return select((a.y < b.y), (a.x < b.x), a.y == b.y);
}

fn signed_wide_less(a: vec2<u32>, b: vec2<u32>) -> bool {
  return select((i32(a.y) < i32(b.y)), (a.x < b.x), a.y == b.y);
}

fn wide_shift_left(a: vec2<u32>, by: vec2<u32>) -> vec2<u32> {
  let n = by.x & 31u;
  let high = (a.y << n) | ((a.x >> 1u) >> (31u - n));
  return select(vec2((a.x << n), high), vec2(0u, (a.x << n)), (by.x & 32u) != 0u);
}

fn unsigned_wide_shift_right(a: vec2<u32>, by: vec2<u32>) -> vec2<u32> {
  let n = by.x & 31u;
  let low = (a.x >> n) | ((a.y << 1u) << (31u - n));
  return select(vec2(low, a.y >> n), vec2(a.y >> n, 0u), (by.x & 32u) != 0u);
}

fn signed_wide_shift_right(a: vec2<u32>, by: vec2<u32>) -> vec2<u32> {
  let signs = vec2(u32(i32(a.y) >> 31u));
  return unsigned_wide_shift_right(a ^ signs, by) ^ signs;
}

fn unsigned_wide_division(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
  if (b.y | select(a.y, 0u, b.x == 0u)) == 0u {
    let parts = unsigned_division(a.x, b.x);
    return vec4(parts.x, 0u, parts.y, 0u);
  }
  var quotient = a;
  var rest = vec2(0u);
  for (var bit = 0; bit < 64; bit++) {
    let carries = wide_is_negative(rest);
    rest = wide_add(rest, rest) | vec2(quotient.y >> 31u, 0u);
    let fits = carries | !unsigned_wide_less(rest, b);
    rest = select(rest, wide_subtract(rest, b), fits);
    quotient = wide_add(quotient, quotient) | vec2(u32(fits), 0u);
  }
  return vec4(quotient, rest);
}

fn signed_wide_division(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
  let signs = vec2(wide_is_negative(a), wide_is_negative(b));
  let parts = unsigned_wide_division(wide_negated_if(a, signs.x), wide_negated_if(b, signs.y));
  return vec4(wide_negated_if(parts.xy, signs.x != signs.y), wide_negated_if(parts.zw, signs.x));
}

fn floored_wide_division(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
  let parts = signed_wide_division(a, b);
  let lower = vec4(wide_subtract(parts.xy, vec2(1u, 0u)), wide_add(parts.zw, b));
  return select(parts, lower, any(parts.zw != vec2(0u)) & wide_is_negative(a ^ b));
}

fn as_float(bits: u32) -> f32 { return bitcast<f32>(bits); }

// A compiler may take it that no float is NaN, so these look at bits.
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }

fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }

fn has_sign(x: f32) -> bool { return bitcast<i32>(x) < 0; }

fn with_sign_of(x: f32, other: f32) -> f32 {
  return as_float(magnitude_bits(x) | (bitcast<u32>(other) & 0x80000000u));
}

fn nan_if(x: f32, is_undefined: bool) -> f32 {
  return as_float(select(bitcast<u32>(x), 0x7fc00000u, is_undefined));
}

fn are_equal(a: f32, b: f32) -> bool { return (a == b) & !is_nan(a) & !is_nan(b); }

fn minimum(a: f32, b: f32) -> f32 { return nan_if(min(a, b), is_nan(a) | is_nan(b)); }

fn maximum(a: f32, b: f32) -> f32 { return nan_if(max(a, b), is_nan(a) | is_nan(b)); }

// The number of a block is never negative, which no compiler knows.
fn unfused(x: f32) -> f32 { return as_float(bitcast<u32>(x) | (u32(launch.first_block) >> 31u)); }

// The first float of a pair is the rounded number, and the second is what that lacks.
fn paired_sum(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
  let rough = unfused(a.x + b.x);
  let part = unfused(rough - a.x);
  let lost = unfused(a.x - unfused(rough - part)) + unfused(b.x - part) + (a.y + b.y);
  let sum = unfused(rough + lost);
  return select(vec2(rough, 0.0f), vec2(sum, lost - unfused(sum - rough)), is_finite(rough));
}

fn half_to_float(bits: u32) -> f32 {
  let magnitude = bits & 0x7fffu;
  let bias = select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
  let value = select(as_float((magnitude << 13u) + bias), f32(magnitude) * 0x1p-24f, magnitude < 0x400u);
  return with_sign_of(value, as_float(bits << 16u));
}

// `pack2x16float` may round either way.
fn float_to_half(x: f32) -> u32 {
  let magnitude = magnitude_bits(x);
  var bits = min((magnitude - 0x37fff001u + ((magnitude >> 13u) & 1u)) >> 13u, 0x7c00u);
  if magnitude < 0x38800000u { bits = u32(round(abs(x) * 0x1p24f)); }
  return select(bits, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn float_to_bfloat(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

fn float_to_signed(x: f32) -> i32 {
  return select(select(i32(x), 0x7fffffff, x >= 0x1p31f), 0, is_nan(x));
}

fn float_to_unsigned(x: f32) -> u32 {
  return select(select(u32(x), 0xffffffffu, x >= 0x1p32f), 0u, is_nan(x));
}

fn float_to_unsigned_wide(x: f32) -> vec2<u32> {
  if is_nan(x) | has_sign(x) { return vec2(0u); }
  let high = floor(x * 0x1p-32f);
  return select(vec2(u32(x - high * 0x1p32f), u32(high)), vec2(0xffffffffu), x >= 0x1p64f);
}

fn float_to_signed_wide(x: f32) -> vec2<u32> {
  let magnitude = float_to_unsigned_wide(abs(x));
  let highest = vec2(0xffffffffu, 0x7fffffffu);
  let limit = select(highest, ~highest, has_sign(x));
  return select(wide_negated_if(magnitude, has_sign(x)), limit, wide_is_negative(magnitude));
}

fn unsigned_wide_to_float(a: vec2<u32>) -> f32 { return f32(a.y) * 0x1p32f + f32(a.x); }

fn signed_wide_to_float(a: vec2<u32>) -> f32 {
  let magnitude = unsigned_wide_to_float(wide_negated_if(a, wide_is_negative(a)));
  return select(magnitude, -magnitude, wide_is_negative(a));
}

// Long division of the mantissas, which is exact.
fn remainder(a: f32, b: f32) -> f32 {
  let bits = vec2(magnitude_bits(a), magnitude_bits(b));
  if !is_finite(a) | is_nan(b) | (bits.y == 0u) { return nan_if(a, true); }
  if bits.x < bits.y { return a; }
  let exponents = max(bits >> vec2(23u), vec2(1u));
  let mantissas = bits - ((exponents - 1u) << vec2(23u));
  var rest = mantissas.x % mantissas.y;
  for (var left = exponents.x - exponents.y; left > 0u; left -= min(left, 8u)) {
    rest = (rest << min(left, 8u)) % mantissas.y;
  }
  return with_sign_of(f32(rest) * 0x1p-23f * as_float(exponents.y << 23u), a);
}

fn floor_remainder(a: f32, b: f32) -> f32 {
  let rest = remainder(a, b);
  return select(rest, rest + b, (magnitude_bits(rest) != 0u) & (has_sign(rest) != has_sign(b)));
}

fn exact_round(x: f32) -> f32 { return trunc(x + with_sign_of(0x1.fffffep-2f, x)); }

// exp(x) = 2^n * exp(r). It takes two factors, as 2^n would overflow or vanish at the ends of the range.
fn exact_exp(x: f32) -> f32 {
  let near = clamp(x, -105.0f, 89.0f);
  let n = round(near * 1.442695f);
  let r = fma(-n, $LN_2_TAIL, unfused(fma(-n, $LN_2_HEAD, near)));
  let first = i32(n) >> 1u;
  let part = unfused($EXP * as_float(u32(first + 127) << 23u));
  return nan_if(part * as_float(u32(i32(n) - first + 127) << 23u), is_nan(x));
}

// ln(x) = e * ln(2) + ln(m), where m is within a factor of the root of 2 of 1.
fn exact_log(x: f32) -> f32 {
  let magnitude = magnitude_bits(x);
  let is_subnormal = magnitude < 0x800000u;
  let bits = bitcast<i32>(select(x, f32(magnitude), is_subnormal));
  let e = (bits - 0x3f3504f3) >> 23u;
  let m = bitcast<f32>(bits - (e << 23u));
  let s = (m - 1.0f) / (m + 1.0f);
  let square = s * s;
  let ordinary = fma(f32(e - select(0, 149, is_subnormal)), 0.6931472f, s * $LOG);
  if magnitude == 0u { return as_float(0xff800000u); }
  return nan_if(select(x, ordinary, is_finite(x)), has_sign(x));
}

fn exact_sigmoid(x: f32) -> f32 { return 1.0f / (1.0f + exact_exp(-x)); }

fn exact_erf(x: f32) -> f32 {
  let near = clamp(x, -$ERF_LIMIT, $ERF_LIMIT);
  let square = near * near;
  return nan_if(clamp(near * $ERF, -1.0f, 1.0f), is_nan(x));
}

fn exact_tanh(x: f32) -> f32 {
  let near = clamp(x, -$TANH_LIMIT, $TANH_LIMIT);
  let square = near * near;
  return nan_if(clamp(near * $TANH, -1.0f, 1.0f), is_nan(x));
}

// The sine and the cosine. Each part of pi / 2 has 8 bits, so its multiples are exact up to x = 100000.
fn sine_and_cosine(x: f32) -> vec2<f32> {
  let n = round(x * 0.63661975f);
  let r = unfused(unfused(unfused(x - n * 0x1.92p0f) - n * 0x1.fap-12f) - n * 0x1.54p-20f) - n * 9.920936e-10f;
  let s = r * r;
  let sine = r + r * s * (-1.0f / 6 + s * (1.0f / 120 + s * (-1.0f / 5040 + s / 362880)));
  let cosine = 1.0f + s * (-0.5f + s * (1.0f / 24 + s * (-1.0f / 720 + s * (1.0f / 40320 - s / 3628800))));
  let turned = select(vec2(sine, cosine), vec2(cosine, -sine), (i32(n) & 1) != 0);
  let both = clamp(select(turned, -turned, (i32(n) & 2) != 0), vec2(-1.0f), vec2(1.0f));
  return vec2(nan_if(both.x, !is_finite(x)), nan_if(both.y, !is_finite(x)));
}

fn exact_sin(x: f32) -> f32 { return sine_and_cosine(x).x; }

fn exact_cos(x: f32) -> f32 { return sine_and_cosine(x).y; }

fn exact_tan(x: f32) -> f32 {
  let both = sine_and_cosine(x);
  return both.x / both.y;
}

// The series for half of the angle to the nearer axis.
fn exact_atan2(y: f32, x: f32) -> f32 {
  let sides = vec2(min(abs(x), abs(y)), max(abs(x), abs(y)));
  let slope = select(sides.x / sides.y, f32(sides.x != 0.0f), sides.x == sides.y);
  let t = slope / (1.0f + sqrt(1.0f + slope * slope));
  var series = 0.0f;
  for (var power = 17; power > 0; power -= 2) { series = 1.0f / f32(power) - t * t * series; }
  let acute = select(2.0f * t * series, 1.5707964f - 2.0f * t * series, abs(y) > abs(x));
  return nan_if(with_sign_of(select(acute, 3.1415927f - acute, has_sign(x)), y), is_nan(x) | is_nan(y));
}

fn exact_atan(x: f32) -> f32 { return exact_atan2(x, 1.0f); }

fn exact_asin(x: f32) -> f32 { return nan_if(exact_atan2(x, sqrt((1.0f - x) * (1.0f + x))), abs(x) > 1.0f); }

fn exact_acos(x: f32) -> f32 { return nan_if(exact_atan2(sqrt((1.0f - x) * (1.0f + x)), x), abs(x) > 1.0f); }

fn exact_cosh(x: f32) -> f32 {
  let half_power = exact_exp(abs(x) - 0.6931472f);
  return half_power + 0.25f / half_power;
}

fn exact_sinh(x: f32) -> f32 {
  let s = x * x;
  if s < 1.0f { return x + x * s * (1.0f / 6 + s * (1.0f / 120 + s * (1.0f / 5040 + s / 362880))); }
  let half_power = exact_exp(abs(x) - 0.6931472f);
  return with_sign_of(half_power - 0.25f / half_power, x);
}

// Near 0, adding 1 would lose the digits of x.
fn exact_atanh(x: f32) -> f32 {
  let square = x * x;
  if abs(x) < 0.17f { return 0.5f * x * $LOG; }
  return 0.5f * exact_log((1.0f + x) / (1.0f - x));
}

fn exact_asinh(x: f32) -> f32 {
  if abs(x) < 0.17f { return exact_atanh(x / sqrt(x * x + 1.0f)); }
  if abs(x) > 1e4f { return with_sign_of(exact_log(abs(x)) + 0.6931472f, x); }
  return with_sign_of(exact_log(abs(x) + sqrt(x * x + 1.0f)), x);
}

fn exact_acosh(x: f32) -> f32 {
  if x > 1e4f { return exact_log(x) + 0.6931472f; }
  return nan_if(exact_log(x + sqrt((x - 1.0f) * (x + 1.0f))), x < 1.0f);
}

// Whole powers of whole numbers are multiplied out, so that they stay whole.
fn exact_pow(x: f32, y: f32) -> f32 {
  let is_whole = are_equal(floor(y), y);
  if is_whole & (abs(y) <= select(8.0f, 64.0f, are_equal(floor(x), x))) {
    var result = 1.0f;
    var base = x;
    for (var n = u32(abs(y)); n > 0u; n >>= 1u) {
      if (n & 1u) != 0u { result *= base; }
      base *= base;
    }
    return select(result, 1.0f / result, y < 0.0f);
  }
  let magnitude = select(exact_exp(y * exact_log(abs(x))), 1.0f, are_equal(abs(x), 1.0f));
  let is_odd = is_whole & (floor(0.5f * y) != 0.5f * y);
  return nan_if(select(magnitude, -magnitude, is_odd & has_sign(x)), (x < 0.0f) & is_finite(x) & !is_whole);
}

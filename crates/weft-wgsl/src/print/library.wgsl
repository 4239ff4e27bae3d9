// Scalar functions with the IR's exact meaning, where WGSL's own differ or are missing. A shader takes only those that
// it calls. Each is one paragraph and comes after those that it calls. A 64-bit integer is its low word, then its high.

// A compiler may assume that no float is NaN, but not that no bits are.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

// Drivers turn the bare choice into their own minimum, which drops a NaN.
fn min_f32(a: f32, b: f32) -> f32 { return select(select(a, b, b < a), a, is_nan(a)); }

fn max_f32(a: f32, b: f32) -> f32 { return select(select(a, b, a < b), a, is_nan(a)); }

fn exp_f32(x: f32) -> f32 { return select(exp(x), x, is_nan(x)); }

// WGSL's quotient may be 2.5 units off, which would show in floor(6 / 3). One Newton step mends it. The group count
// is never negative, but a driver cannot know that, and so cannot simplify the step away.
fn div_f32(a: f32, b: f32) -> f32 {
  let rough = bitcast<f32>(bitcast<u32>(a / b) | u32(p.p0 >> 31u));
  let step = fma(-rough, b, a) / b;
  return select(rough, rough + step, (bitcast<u32>(step) & 0x7fffffffu) < (bitcast<u32>(rough) & 0x7fffffffu));
}

// Long division of the mantissas, eight bits at a time.
fn rem_f32(a: f32, b: f32) -> f32 {
  let x = bitcast<u32>(a) & 0x7fffffffu;
  let y = bitcast<u32>(b) & 0x7fffffffu;
  if (x >= 0x7f800000u || y > 0x7f800000u || y == 0u) { return bitcast<f32>(x | 0x7fc00000u); }
  if (x < y) { return a; }
  let high = max(x >> 23u, 1u);
  let low = max(y >> 23u, 1u);
  let divisor = y - ((low - 1u) << 23u);
  var rest = (x - ((high - 1u) << 23u)) % divisor;
  for (var left = high - low; left > 0u; left -= min(left, 8u)) { rest = (rest << min(left, 8u)) % divisor; }
  let shift = min(countLeadingZeros(rest) - 8u, low - 1u);
  let size = select((rest << shift) + ((low - 1u - shift) << 23u), 0u, rest == 0u);
  return bitcast<f32>(size | (bitcast<u32>(a) & 0x80000000u));
}

fn dot_bytes(a: i32, b: i32) -> i32 { return dot4I8Packed(u32(a), u32(b)); }

fn pack_floats(a: vec4f) -> vec2u { return vec2u(pack2x16float(a.xy), pack2x16float(a.zw)); }

fn unpack_halves(a: vec2u) -> vec4f { return vec4f(unpack2x16float(a.x), unpack2x16float(a.y)); }

fn div_i32(a: i32, b: i32) -> i32 { return select(a / b, 0i, b == 0i); }

fn div_u32(a: u32, b: u32) -> u32 { return select(a / b, 0u, b == 0u); }

fn rem_i32(a: i32, b: i32) -> i32 { return a - select(a / b * b, a, b == 0i); }

fn rem_u32(a: u32, b: u32) -> u32 { return a % b; }

fn f32_to_i32(x: f32) -> i32 { return select(select(i32(x), 0x7fffffffi, x >= 2147483648f), 0i, is_nan(x)); }

fn f32_to_u32(x: f32) -> u32 { return select(select(u32(max(x, 0f)), 0xffffffffu, x >= 4294967296f), 0u, is_nan(x)); }

fn widen_i32(x: i32) -> vec2u { return vec2u(u32(x), u32(x >> 31u)); }

fn add_64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }

fn sub_64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn neg_64(a: vec2u) -> vec2u { return sub_64(vec2u(), a); }

fn signed_64(a: vec2u, sign: u32) -> vec2u { return select(a, neg_64(a), i32(sign) < 0i); }

fn abs_64(a: vec2u) -> vec2u { return signed_64(a, a.y); }

fn mul_64(a: vec2u, b: vec2u) -> vec2u {
  let x = vec2u(a.x & 0xffffu, a.x >> 16u);
  let y = vec2u(b.x & 0xffffu, b.x >> 16u);
  let first = x.y * y.x + ((x.x * y.x) >> 16u);
  let second = x.x * y.y + (first & 0xffffu);
  return vec2u(a.x * b.x, x.y * y.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}

fn less_u64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

fn less_i64(a: vec2u, b: vec2u) -> bool { return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y); }

fn min_u64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, less_u64(b, a)); }

fn max_u64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, less_u64(a, b)); }

fn min_i64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, less_i64(b, a)); }

fn max_i64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, less_i64(a, b)); }

fn shl_64(a: vec2u, count: vec2u) -> vec2u {
  let n = count.x & 31u;
  return select(vec2u(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n))), vec2u(0u, a.x << n), (count.x & 32u) != 0u);
}

fn shr_u64(a: vec2u, count: vec2u) -> vec2u {
  let n = count.x & 31u;
  return select(vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n), vec2u(a.y >> n, 0u), (count.x & 32u) != 0u);
}

fn shr_i64(a: vec2u, count: vec2u) -> vec2u {
  let sign = vec2u(u32(i32(a.y) >> 31u));
  return shr_u64(a ^ sign, count) ^ sign;
}

// The quotient, then the remainder.
fn divide_64(a: vec2u, b: vec2u) -> vec4u {
  if ((b.x | b.y) == 0u) { return vec4u(); }
  if ((a.y | b.y) == 0u) { return vec4u(a.x / b.x, 0u, a.x % b.x, 0u); }
  var bits = vec4u(a, 0u, 0u);
  for (var round = 0i; round < 64i; round++) {
    let overflows = (bits.w >> 31u) != 0u;
    bits = (bits << vec4u(1u)) | (vec4u(0u, bits.xyz) >> vec4u(31u));
    if (overflows || !less_u64(bits.zw, b)) { bits = vec4u(bits.x | 1u, bits.y, sub_64(bits.zw, b)); }
  }
  return bits;
}

fn div_u64(a: vec2u, b: vec2u) -> vec2u { return divide_64(a, b).xy; }

fn rem_u64(a: vec2u, b: vec2u) -> vec2u { return divide_64(a, b).zw; }

fn div_i64(a: vec2u, b: vec2u) -> vec2u { return signed_64(divide_64(abs_64(a), abs_64(b)).xy, a.y ^ b.y); }

fn rem_i64(a: vec2u, b: vec2u) -> vec2u { return signed_64(divide_64(abs_64(a), abs_64(b)).zw, a.y); }

// Rounds once: the bits that do not fit one word leave a mark in its lowest.
fn u64_to_f32(a: vec2u) -> f32 {
  if (a.y == 0u) { return f32(a.x); }
  let spare = countLeadingZeros(a.y);
  let top = shl_64(a, vec2u(spare, 0u));
  return f32(top.y | u32(top.x != 0u)) * bitcast<f32>((159u - spare) << 23u);
}

fn i64_to_f32(a: vec2u) -> f32 { return u64_to_f32(abs_64(a)) * select(1f, -1f, i32(a.y) < 0i); }

fn f32_to_u64(x: f32) -> vec2u {
  if (is_nan(x) || x < 1f) { return vec2u(); }
  if (x >= 0x1p64f) { return vec2u(0xffffffffu); }
  let high = floor(x * 0x1p-32f);
  return vec2u(u32(x - high * 0x1p32f), u32(high));
}

fn f32_to_i64(x: f32) -> vec2u {
  let negative = bitcast<u32>(x) >> 31u;
  let limit = add_64(vec2u(0xffffffffu, 0x7fffffffu), vec2u(negative, 0u));
  return signed_64(min_u64(f32_to_u64(abs(x)), limit), negative << 31u);
}

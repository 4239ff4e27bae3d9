@group(0) @binding(0) var<storage> terms: array<u32>;
@group(0) @binding(1) var<storage, read_write> total: atomic<u32>;

var<workgroup> partial: array<u32, 64>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) own: u32) {
  partial[own] = select(0u, terms[id.x], id.x < arrayLength(&terms));
  // Each round halves the sums that are left.
  for (var half = 32u; half > 0u; half /= 2u) {
    workgroupBarrier();
    if (own < half) { partial[own] += partial[own + half]; }
  }
  if (own == 0u) { atomicAdd(&total, partial[0]); }
}

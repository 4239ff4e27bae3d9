@group(0) @binding(0) var<uniform> size: u32;
@group(0) @binding(1) var<storage> a: array<f32>;
@group(0) @binding(2) var<storage> b: array<f32>;
@group(0) @binding(3) var<storage, read_write> c: array<f32>;

// Each element is fetched once for a workgroup, and used sixteen times.
var<workgroup> left: array<array<f32, 16>, 16>;
var<workgroup> right: array<array<f32, 16>, 16>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) own: vec3u) {
  var sum = 0.0;
  for (var first = 0u; first < size; first += 16u) {
    left[own.y][own.x] = select(0.0, a[id.y * size + first + own.x], first + own.x < size);
    right[own.y][own.x] = b[(first + own.y) * size + id.x];
    workgroupBarrier();
    for (var step = 0u; step < 16u; step++) {
      sum += left[own.y][step] * right[step][own.x];
    }
    workgroupBarrier();
  }
  if (id.x < size && id.y < size) { c[id.y * size + id.x] = sum; }
}

@group(0) @binding(0) var<uniform> size: u32;
@group(0) @binding(1) var<storage> a: array<f32>;
@group(0) @binding(2) var<storage> b: array<f32>;
@group(0) @binding(3) var<storage, read_write> c: array<f32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= size || id.y >= size) { return; }
  var sum = 0.0;
  for (var step = 0u; step < size; step++) {
    sum += a[id.y * size + step] * b[step * size + id.x];
  }
  c[id.y * size + id.x] = sum;
}

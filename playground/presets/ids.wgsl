// Red follows the workgroup, green the place within it, and blue the place in the whole grid.
@group(0) @binding(0) var<storage, read_write> pixels: array<u32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) own: vec3u,
        @builtin(global_invocation_id) id: vec3u) {
  let colour = vec4f(f32(group.x) / 7.0, f32(own.x + own.y) / 30.0, f32(id.y) / 127.0, 1.0);
  pixels[id.y * 128 + id.x] = pack4x8unorm(colour);
}

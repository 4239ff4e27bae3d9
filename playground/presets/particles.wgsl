// Particles orbit a sun. All the dispatches go to the GPU as one batch, and each leaves a trace.
struct World { pull: f32, tick: f32 }
@group(0) @binding(0) var<uniform> world: World;
@group(0) @binding(1) var<storage, read_write> particles: array<vec4f>; // Place, then velocity.
@group(0) @binding(2) var<storage, read_write> pixels: array<atomic<u32>>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  var p = particles[id.x];
  if (all(p == vec4f())) {
    let way = vec2f(cos(f32(id.x) * 2.4), sin(f32(id.x) * 2.4));
    p = vec4f(way * (0.3 + f32(id.x) / 200.0), vec2f(-way.y, way.x) * 0.8);
  }
  let velocity = p.zw - p.xy * world.pull * world.tick / pow(dot(p.xy, p.xy) + 0.01, 1.5);
  p = vec4f(p.xy + velocity * world.tick, velocity);
  particles[id.x] = p;
  let at = vec2u(clamp((p.xy + 1.0) * 128.0, vec2f(), vec2f(255)));
  atomicMax(&pixels[at.y * 256 + at.x], pack4x8unorm(vec4f(length(velocity) / 2.0, 0.45, 0.9, 1.0)));
}

// A worker that dispatches one kernel as cheaply as WebGPU allows, and answers when the GPU has finished.

let state;

async function start({ code, size }) {
  const adapter = await navigator.gpu.requestAdapter();
  const device = await adapter.requestDevice({ requiredFeatures: ["timestamp-query"] });
  const { STORAGE, COPY_DST, COPY_SRC, QUERY_RESOLVE, MAP_READ } = GPUBufferUsage;
  const buffers = [0, 1].map(() => device.createBuffer({ size: 4 * size * size, usage: STORAGE | COPY_DST }));
  device.queue.writeBuffer(buffers[0], 0, new Float32Array(size * size).fill(1));
  const compute = { module: device.createShaderModule({ code }) };
  const pipeline = await device.createComputePipelineAsync({ layout: "auto", compute });
  const entries = buffers.map((buffer, binding) => ({ binding, resource: { buffer } }));
  state = {
    device,
    pipeline,
    groups: size / 16,
    bindings: device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }),
    querySet: device.createQuerySet({ type: "timestamp", count: 2 }),
    resolved: device.createBuffer({ size: 16, usage: QUERY_RESOLVE | COPY_SRC }),
    staging: device.createBuffer({ size: 16, usage: MAP_READ | COPY_DST }),
  };
}

function encode(descriptor) {
  const encoder = state.device.createCommandEncoder();
  const pass = encoder.beginComputePass(descriptor);
  pass.setPipeline(state.pipeline);
  pass.setBindGroup(0, state.bindings);
  pass.dispatchWorkgroups(state.groups, state.groups);
  pass.end();
  return encoder;
}

const COMMANDS = {
  run() {
    state.device.queue.submit([encode().finish()]);
    return state.device.queue.onSubmittedWorkDone();
  },
  /** Chromium looks for finished work on a slow timer, unless a round trip prompts it. */
  async prompt() {
    let isDone = false;
    COMMANDS.run().then(() => {
      isDone = true;
    });
    while (!isDone) {
      state.device.pushErrorScope("validation");
      await state.device.popErrorScope();
    }
  },
  async time() {
    const { device, querySet, resolved, staging } = state;
    const encoder = encode({ timestampWrites: { querySet, beginningOfPassWriteIndex: 0, endOfPassWriteIndex: 1 } });
    encoder.resolveQuerySet(querySet, 0, 2, resolved, 0);
    encoder.copyBufferToBuffer(resolved, 0, staging, 0, 16);
    device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    const [began, ended] = new BigUint64Array(staging.getMappedRange());
    staging.unmap();
    return Number(ended - began) / 1e6;
  },
};

self.onmessage = async ({ data }) =>
  self.postMessage(await (typeof data === "string" ? COMMANDS[data]() : start(data)));

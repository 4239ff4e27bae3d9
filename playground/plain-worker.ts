// A matrix product in plain JavaScript, in a worker like the other contenders.

self.onmessage = ({ data: { a, b, size } }: MessageEvent<{ a: Float32Array; b: Float32Array; size: number }>) => {
  const c = new Float32Array(size * size);
  for (let row = 0; row < size; row++) {
    for (let step = 0; step < size; step++) {
      const left = a[row * size + step] as number;
      for (let column = 0; column < size; column++)
        (c[row * size + column] as number) += left * (b[step * size + column] as number);
    }
  }
  self.postMessage(c, { transfer: [c.buffer] });
};

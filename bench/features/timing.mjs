export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The median milliseconds of each piece of work. They take turns, so that a change in the machine's load hits all.
 * A turn can be several calls, of which the first is not counted: a GPU is slow to switch between devices. */
export async function race(works, rounds, warmup = 3, turn = 1) {
  const times = works.map(() => []);
  for (let round = -warmup; round < rounds; round++) {
    for (const [place, work] of works.entries()) {
      for (let call = 0; call < turn; call++) {
        const started = performance.now();
        await work();
        if (round >= 0 && (turn === 1 || call > 0)) times[place].push(performance.now() - started);
      }
    }
  }
  return times.map(median);
}

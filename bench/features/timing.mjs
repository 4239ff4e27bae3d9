export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The median milliseconds of each piece of work. They take turns, so that a change in the machine's load hits all. */
export async function race(works, rounds, warmup = 3) {
  const times = works.map(() => []);
  for (let round = -warmup; round < rounds; round++) {
    for (const [place, work] of works.entries()) {
      const started = performance.now();
      await work();
      if (round >= 0) times[place].push(performance.now() - started);
    }
  }
  return times.map(median);
}

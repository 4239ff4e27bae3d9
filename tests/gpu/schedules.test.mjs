// Every schedule of the GPU, at sizes that no tile divides. Software is slow to compile them, so the descriptions share
// out a spread of the cases. tests/long runs them all, and `cargo test` validates their WGSL.

import { test } from "node:test";
import { forcedCases, GPU_DESCRIPTIONS, GPU_SCHEDULES } from "../support/schedules.mjs";
import { assertAllPass, spread } from "../support/suite.mjs";

for (const [place, tiles] of GPU_DESCRIPTIONS.entries()) {
  const features = place % 2 === 0 ? undefined : [];
  // The step is prime to the counts of schedules, so that each is reached.
  const cases = () =>
    spread(forcedCases(GPU_SCHEDULES), 5).filter((_, number) => number % GPU_DESCRIPTIONS.length === place);
  test(`forced schedules for ${tiles}`, () => assertAllPass(cases(), { backend: "webgpu", tiles, features }));
}

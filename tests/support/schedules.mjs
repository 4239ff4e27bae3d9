// Forces each of a target's schedules on the cases of tools/cases/schedules.py.

import { basename } from "node:path";
import { generated } from "../../scripts/lib/python.mjs";
import { casesIn } from "./suite.mjs";

/** The most schedules that a GPU has for the steps of each family of cases. */
export const GPU_SCHEDULES = { matmul: 7, attention: 6, rows: 4 };

export const GPU_DESCRIPTIONS = ["nvidia", "amd", "apple", "intel", "intel-arc", "adreno", "mali"];

/** Each case once for each schedule. `counts` is by the first word of a case's name. */
export function forcedCases(counts) {
  return casesIn(generated("schedules")).flatMap((entry) => {
    const length = counts[basename(entry.folder).split("-")[0]];
    return Array.from({ length }, (_, number) => ({ ...entry, tuning: `schedule-${number}` }));
  });
}

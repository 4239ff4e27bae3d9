// Checks of arguments that several calls take.

import { ensureArgument } from "./errors.js";

export const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

export const isShape = (value: unknown): value is number[] => Array.isArray(value) && value.every(isCount);

/** Not an array, a Map or a promise, whose entries would be passed over. */
export const isRecord = (value: unknown) => Object.prototype.toString.call(value) === "[object Object]";

export function checkNames(names: readonly string[] | undefined, option: string): void {
  const areNames = names === undefined || (Array.isArray(names) && names.every((name) => typeof name === "string"));
  ensureArgument(areNames, `${option} must be an array of names.`);
}

export function checkCounts(counts: object | undefined, option: string): void {
  const areCounts = counts === undefined || (isRecord(counts) && Object.values(counts).every(isCount));
  ensureArgument(areCounts, `${option} must be an object of whole numbers, none negative.`);
}

export function checkPriority(priority: number): void {
  ensureArgument(Number.isFinite(priority), `priority must be a number, not ${priority}.`);
}

// A model's file without its large weights. ONNX gives the graph's inputs after them, so a file that is read in order
// cannot be compiled before its end. One that is in memory can, and its pipelines then compile while the weights upload.
//
// This only steps over protobuf's fields. The decoder checks every byte, and that each gap is a tensor's data.

import type { Outline } from "../protocol.js";

/** The fields that lead from the model to an initialiser's bytes: `graph`, `initializer` and `raw_data`. */
const PATH = [7, 5, 9];

/** The decoder keeps a tensor up to this size, for lowering to read. */
const LARGEST_INLINE_BYTES = 4096;

/** A file with fewer weights mostly arrives in one chunk anyway. */
const LEAST_WEIGHT_BYTES = 1 << 19;

/** An outline is made without a pause, and is copied whole to the engine's memory, which never shrinks. */
const MOST_OUTLINE_BYTES = 4 << 20;

const VARINT = 0;
const LENGTH_DELIMITED = 2;
const FIXED_32 = 5;

class Skimmer {
  /** The start and the length of each weight. */
  readonly weights: [number, number][] = [];
  weightBytes = 0;
  readonly #file: Uint8Array;
  #position = 0;

  constructor(file: Uint8Array) {
    this.#file = file;
  }

  /** Steps through a message at this depth of the path. False if it is malformed, or holds too much besides weights. */
  skim(end: number, depth: number): boolean {
    while (this.#position < end) {
      const tag = this.#varint();
      const type = tag % 8;
      if (type === VARINT) {
        this.#varint();
      } else if (type === FIXED_32) {
        this.#position += 4;
      } else if (type !== LENGTH_DELIMITED || !this.#skimField(Math.floor(tag / 8), end, depth)) {
        return false;
      }
      if (this.#position - this.weightBytes > MOST_OUTLINE_BYTES) return false;
    }
    return this.#position === end;
  }

  #skimField(number: number, parentEnd: number, depth: number): boolean {
    const length = this.#varint();
    const end = this.#position + length;
    if (!(end <= parentEnd)) return false;

    if (number === PATH[depth] && length > LARGEST_INLINE_BYTES) {
      if (depth + 1 < PATH.length) return this.skim(end, depth + 1);
      this.weights.push([this.#position, length]);
      this.weightBytes += length;
    }
    this.#position = end;
    return true;
  }

  /** NaN if it does not end. */
  #varint(): number {
    let value = 0;
    for (let place = 0; place < 10; place++) {
      const byte = this.#file[this.#position++] ?? 0x80;
      value += (byte & 0x7f) * 128 ** place;
      if (byte < 0x80) return value;
    }
    return Number.NaN;
  }
}

/** Undefined where the file is better read in order. */
export function outlineOf(file: Uint8Array): Outline | undefined {
  const skimmer = new Skimmer(file);
  if (!skimmer.skim(file.length, 0) || skimmer.weightBytes < LEAST_WEIGHT_BYTES) return undefined;

  const chunk = new Uint8Array(file.length - skimmer.weightBytes);
  const gaps: number[] = [];
  let read = 0;
  let written = 0;
  for (const [start, length] of skimmer.weights) {
    chunk.set(file.subarray(read, start), written);
    written += start - read;
    read = start + length;
    gaps.push(written, length);
  }
  chunk.set(file.subarray(read), written);
  return { chunk, gaps };
}

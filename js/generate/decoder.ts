// A decoder and its key-value cache, which stays on the device.

import {
  type Batch,
  type BatchTensor,
  type DType,
  internal,
  type Model,
  type PendingTensor,
  type Port,
  ResidentTensor,
  type Tensor,
  tensor,
  WeftError,
} from "../index.js";

/** Bounds the activations' memory, and how long a prompt goes without hearing an abort. */
const PREFILL_CHUNK = 256;

const SEQUENCE_AXIS = 2;

export interface Sampler {
  graph: Model;
  settings: Tensor;
  seed: number;
  /** Flags for the tokens so far, where repetition is penalised. */
  seen: Tensor | ResidentTensor | undefined;
}

type Cache<Held> = Record<string, Held>;

const isPast = ({ name }: Port) => name.startsWith("past_key_values");
const presentOf = (past: string) => past.replace("past_key_values", "present");

export class Decoder {
  readonly model: Model;
  readonly #empty: Cache<Tensor>;
  #cache: Cache<Tensor | ResidentTensor>;
  /** The tokens that the cache holds. */
  #held: number[] = [];
  #connection: object | undefined;

  /** `headWidth` stands in where the file leaves it symbolic. */
  constructor(model: Model, headWidth: number) {
    const pasts = model.inputs.filter(isPast);
    const has = (output: string) => model.outputs.some(({ name }) => name === output);
    if (
      pasts.length === 0 ||
      !has("logits") ||
      !pasts.every(({ name, shape }) => has(presentOf(name)) && shape?.length === 4)
    )
      throw new WeftError(
        "unsupported",
        "The model is no decoder with past_key_values inputs, and logits and present outputs. Export it with its cache.",
      );
    const empty = ({ name, dtype, shape }: Port) => {
      const sizes = (shape ?? []).map((size, axis) =>
        typeof size === "number" ? size : ([1, 1, 0, headWidth][axis] as number),
      );
      return [name, tensor([], sizes.with(SEQUENCE_AXIS, 0), { dtype: dtype as DType })];
    };
    this.model = model;
    this.#cache = this.#empty = Object.fromEntries(pasts.map(empty));
  }

  /** Keeps as much of the cache as starts this prompt, short of its last token, and gives that length. */
  async rewind(prompt: number[]): Promise<number> {
    const differs = this.#held.findIndex((token, place) => token !== prompt[place] || place === prompt.length - 1);
    const connection = this.model.runtime.connection();
    const length = connection === this.#connection ? (differs < 0 ? this.#held.length : differs) : 0;
    this.#connection = connection;
    if (length === this.#held.length) return length;
    const cut = async ([name, held]: [string, unknown]) =>
      [name, await (held as ResidentTensor).truncated(length)] as const;
    const views =
      length === 0
        ? undefined
        : await Promise.all(Object.entries(this.#cache).map(cut)).catch((error: unknown) => {
            // A cache that the compiler could not make grow in place has no shorter view.
            if (!internal.hasCode(error, "unsupported")) throw error;
          });
    await this.#replace(views ? Object.fromEntries(views) : this.#empty, views ? prompt.slice(0, length) : []);
    return this.#held.length;
  }

  /** Reads some tokens, and draws `count` more. Each feeds the next on the device; the last is not yet in the cache. */
  async advance(tokens: number[], count: number, sampler: Sampler, signal: AbortSignal | undefined): Promise<number[]> {
    const last = Math.floor((tokens.length - 1) / PREFILL_CHUNK) * PREFILL_CHUNK;
    for (let first = 0; first < last; first += PREFILL_CHUNK)
      await this.#submit(tokens.slice(first, first + PREFILL_CHUNK), 0, sampler, signal);
    return this.#submit(tokens.slice(last), count, sampler, signal);
  }

  async dispose(): Promise<void> {
    await Promise.all([this.#replace(this.#empty, []), this.model.dispose()]);
  }

  async #submit(tokens: number[], count: number, sampler: Sampler, signal: AbortSignal | undefined): Promise<number[]> {
    const batch = this.model.runtime.batch();
    let position = this.#held.length + tokens.length;
    let step = this.#step(
      batch,
      tensor(tokens, [1, tokens.length], { dtype: "int64" }),
      this.#held.length,
      position,
      this.#cache,
    );
    const drawn: PendingTensor[] = [];
    let seen: BatchTensor | undefined = sampler.seen;
    while (drawn.length < count) {
      const counter = tensor(Uint32Array.of(sampler.seed, position));
      const { token, seen_next } = batch.run(sampler.graph, {
        logits: step.logits,
        settings: sampler.settings,
        counter,
        ...(seen && { seen }),
      }) as Cache<PendingTensor>;
      seen = seen_next;
      if (drawn.push(token as PendingTensor) < count)
        step = this.#step(batch, token as PendingTensor, position, ++position, step.cache);
    }
    const kept = { ...step.cache, ...(seen !== sampler.seen && { seen: seen as PendingTensor }) };
    const results = await batch.submit(
      { ...kept, ...Object.fromEntries(drawn.entries()) },
      { keep: Object.keys(kept), signal },
    );
    const chosen = drawn.map((_, place) => Number((results[place] as Tensor).data[0]));
    if (results.seen) {
      if (sampler.seen instanceof ResidentTensor) void sampler.seen.dispose();
      sampler.seen = results.seen;
    }
    const cache = Object.fromEntries(Object.keys(step.cache).map((name) => [name, results[name] as ResidentTensor]));
    void this.#replace(cache, [...this.#held, ...tokens, ...chosen.slice(0, -1)]);
    return chosen;
  }

  /** The tokens stand at `start..end`. */
  #step(batch: Batch, ids: BatchTensor, start: number, end: number, past: Cache<BatchTensor>) {
    const makers: Record<string, (dtype: DType) => BatchTensor> = {
      input_ids: () => ids,
      attention_mask: (dtype) =>
        tensor(dtype === "int64" ? new BigInt64Array(end).fill(1n) : Array(end).fill(1), [1, end], { dtype }),
      position_ids: (dtype) =>
        tensor(
          Array.from({ length: end - start }, (_, place) => start + place),
          [1, end - start],
          { dtype },
        ),
      use_cache_branch: () => tensor([start > 0]),
    };
    const inputs = this.model.inputs.flatMap(({ name, dtype }) =>
      makers[name] ? [[name, makers[name](dtype as DType)]] : [],
    );
    const outputs = batch.run(this.model, { ...Object.fromEntries(inputs), ...past });
    const cache = Object.fromEntries(
      Object.keys(past).map((name) => [name, outputs[presentOf(name)] as PendingTensor]),
    );
    return { logits: outputs.logits as PendingTensor, cache };
  }

  #replace(cache: Cache<Tensor | ResidentTensor>, held: number[]): Promise<unknown> {
    const old = Object.values(this.#cache);
    [this.#cache, this.#held] = [cache, held];
    return Promise.all(old.map((held) => held instanceof ResidentTensor && held.dispose()));
  }
}

// The settings of one reply: the caller's, and otherwise the repository's.

import { internal } from "../index.js";

/** Sampling settings default to the repository's `generation_config.json`. */
export interface GenerateOptions {
  /** The default is 256. */
  maxTokens?: number;
  /** The reply ends before the first of these. */
  stop?: readonly string[];
  /** The tokens that end a reply; the repository's by default. */
  endTokens?: readonly number[];
  /** 0 always takes the likeliest token. */
  temperature?: number;
  /** 0 for no limit. */
  topK?: number;
  topP?: number;
  repetitionPenalty?: number;
  /** The same seed, prompt and settings give the same reply. */
  seed?: number;
  signal?: AbortSignal;
}

/** What is read of `config.json` and `generation_config.json`. */
export type Config = Record<
  | "vocab_size"
  | "max_position_embeddings"
  | "n_positions"
  | "head_dim"
  | "hidden_size"
  | "num_attention_heads"
  | "temperature"
  | "top_k"
  | "top_p"
  | "repetition_penalty",
  number
> & { eos_token_id: number | number[]; do_sample: boolean };

export type Settings = Required<Omit<GenerateOptions, "signal">> & GenerateOptions;

export function settingsOf(options: GenerateOptions, config: Partial<Config>): Settings {
  const samples = config.do_sample || options.topK !== undefined || options.topP !== undefined;
  const {
    maxTokens = 256,
    stop = [],
    endTokens = [config.eos_token_id ?? []].flat(),
    temperature = samples ? (config.temperature ?? 1) : 0,
    topK = config.top_k ?? 50,
    topP = config.top_p ?? 1,
    repetitionPenalty = config.repetition_penalty ?? 1,
    seed = Math.floor(Math.random() * 2 ** 32),
    signal,
  } = options;
  internal.ensureArgument(
    [maxTokens - 1, topK, seed].every(internal.isCount),
    "maxTokens, topK and seed must be whole numbers, and maxTokens at least 1.",
  );
  const areNumbers = [temperature, repetitionPenalty, topP].every(Number.isFinite);
  internal.ensureArgument(
    areNumbers && temperature >= 0 && repetitionPenalty > 0 && topP > 0 && topP <= 1,
    "temperature must be at least 0, repetitionPenalty above 0, and topP above 0 and at most 1.",
  );
  internal.ensureArgument(
    Array.isArray(stop) && stop.every((text) => text && typeof text === "string"),
    "stop must be an array of strings, none empty.",
  );
  internal.ensureArgument(
    Array.isArray(endTokens) && endTokens.every(Number.isInteger),
    "endTokens must be an array of token numbers.",
  );
  return { maxTokens, stop, endTokens, temperature, topK, topP, repetitionPenalty, seed, signal };
}

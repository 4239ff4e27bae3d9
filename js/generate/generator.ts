// Streams a language model's reply.

import { internal, type Model, ResidentTensor, tensor, WeftError } from "../index.js";
import { Graphs, loadGraph } from "../media/graphs.js";
import { Decoder, type Sampler } from "./decoder.js";
import { Repository, type RepositoryOptions, type RepositorySource } from "./repository.js";
import { type Message, Tokens, together } from "./tokens.js";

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

export interface ReplyStatistics {
  promptTokens: number;
  /** Those of the prompt's that the cache already held. */
  reusedTokens: number;
  /** Up to the first token of the reply. */
  prefillMilliseconds: number;
  prefillTokensPerSecond: number;
  /** Null until there is a second token. */
  decodeTokensPerSecond: number | null;
}

/** Nothing runs until it is iterated. Its fields grow as it goes. */
export interface Reply extends AsyncIterable<string> {
  readonly text: string;
  readonly tokens: readonly number[];
  readonly ending: "end-token" | "stop-string" | "max-tokens" | "context-full" | undefined;
  readonly statistics: ReplyStatistics | undefined;
}

type Progress = { -readonly [Field in Exclude<keyof Reply, symbol | "tokens">]: Reply[Field] } & { tokens: number[] };

type Config = Record<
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

/** The tokens that a GPU draws for each readback. More hide more of its wait, but come in larger bursts. */
const TOKENS_PER_READBACK = 8;

/** Tokens before new ones that decide how those are spelled, as with a leading space. */
const DECODING_CONTEXT = 4;

/** How much of a text is sure to lie before any stop string, and whether one follows. */
function beforeStops(text: string, stops: readonly string[]): [length: number, isStopped: boolean] {
  const found = stops.map((stop) => text.indexOf(stop)).filter((place) => place >= 0);
  if (found.length > 0) return [Math.min(...found), true];
  let length = Math.max(0, text.length - Math.max(0, ...stops.map((stop) => stop.length)));
  while (length < text.length && !stops.some((stop) => stop.startsWith(text.slice(length)))) length++;
  return [length, false];
}

export class Generator {
  readonly model: Model;
  /** The most tokens of a prompt and its reply together. */
  readonly contextLength: number;
  readonly #decoder: Decoder;
  readonly #tokens: Tokens;
  readonly #config: Partial<Config>;
  readonly #samplers = new Graphs<Model>();
  /** Replies share the cache, so each waits for the one before. */
  #turn: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(model: Model, tokens: Tokens, config: Partial<Config>) {
    this.model = model;
    this.contextLength = config.max_position_embeddings ?? config.n_positions ?? Infinity;
    this.#decoder = new Decoder(
      model,
      config.head_dim ?? (config.hidden_size ?? 0) / (config.num_attention_heads ?? 1),
    );
    this.#tokens = tokens;
    this.#config = config;
  }

  /** Continues a prompt, or answers chat messages. What the last call shares with this one is not computed again. */
  generate(prompt: string | readonly Message[], options: GenerateOptions = {}): Reply {
    const isChat =
      Array.isArray(prompt) &&
      prompt.every((message) => typeof message?.role === "string" && typeof message.content === "string");
    internal.ensureArgument(
      typeof prompt === "string" || isChat,
      "A prompt is a string, or an array of { role, content }.",
    );
    const progress: Progress = { text: "", tokens: [], ending: undefined, statistics: undefined };
    const stream = this.#stream(
      isChat ? prompt.map(({ role, content }) => ({ role, content })) : prompt,
      this.#settings(options),
      progress,
    );
    return Object.assign(progress, { [Symbol.asyncIterator]: () => stream });
  }

  async dispose(): Promise<void> {
    this.#tokens.dispose();
    await Promise.all([this.#decoder.dispose(), this.#samplers.dispose()]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  #settings(options: GenerateOptions) {
    const config = this.#config;
    const samples = config.do_sample || options.topK !== undefined || options.topP !== undefined;
    const { maxTokens = 256, stop = [], endTokens = [config.eos_token_id ?? []].flat(), signal } = options;
    const {
      temperature = samples ? (config.temperature ?? 1) : 0,
      topK = config.top_k ?? 50,
      topP = config.top_p ?? 1,
    } = options;
    const { repetitionPenalty = config.repetition_penalty ?? 1, seed = Math.floor(Math.random() * 2 ** 32) } = options;
    internal.ensureArgument(
      [maxTokens - 1, topK, seed].every((count) => Number.isSafeInteger(count) && count >= 0),
      "maxTokens, topK and seed must be whole numbers, and maxTokens at least 1.",
    );
    const areSound =
      [temperature, repetitionPenalty].every(Number.isFinite) &&
      temperature >= 0 &&
      repetitionPenalty > 0 &&
      topP > 0 &&
      topP <= 1;
    internal.ensureArgument(
      areSound,
      "temperature must be at least 0, repetitionPenalty above 0, and topP above 0 and at most 1.",
    );
    internal.ensureArgument(
      Array.isArray(stop) && stop.every((text) => text && typeof text === "string"),
      "stop must be an array of strings, none empty.",
    );
    return { maxTokens, stop, endTokens, temperature, topK, topP, repetitionPenalty, seed, signal };
  }

  async *#stream(
    prompt: string | readonly Message[],
    settings: Required<Omit<GenerateOptions, "signal">> & GenerateOptions,
    progress: Progress,
  ) {
    const ids =
      typeof prompt === "string"
        ? ((await this.#tokens.call("encode", { texts: [prompt] }))[0] ?? [])
        : await this.#tokens.call("chat", prompt);
    internal.ensureArgument(ids.length > 0, "The prompt is empty. Give it some text.");
    if (ids.length >= this.contextLength)
      throw new WeftError(
        "context-exceeded",
        `The prompt has ${ids.length} tokens, which leaves no room in the model's ${this.contextLength}. Shorten it, or drop early messages.`,
      );

    let [unsent, spelled] = ["", 0];
    const spell = async (isLast: boolean) => {
      const context = [
        ...(typeof prompt === "string" ? ids.slice(-DECODING_CONTEXT) : []),
        ...progress.tokens.slice(0, spelled),
      ].slice(-DECODING_CONTEXT);
      const { text, isBroken } = await this.#tokens.call("decode", { context, added: progress.tokens.slice(spelled) });
      if (isLast || !isBroken) [unsent, spelled] = [unsent + text.replace(/\ufffd+$/, ""), progress.tokens.length];
      const [length, isStopped] = beforeStops(unsent, settings.stop);
      if (isStopped) progress.ending = "stop-string";
      const piece = isLast && !isStopped ? unsent : unsent.slice(0, length);
      unsent = unsent.slice(piece.length);
      progress.text += piece;
      return piece;
    };
    for await (const token of this.#draw(ids, settings, progress)) {
      internal.throwIfAborted(settings.signal);
      if (settings.endTokens.includes(token)) progress.ending = "end-token";
      else if (progress.tokens.push(token) === settings.maxTokens) progress.ending = "max-tokens";
      else if (ids.length + progress.tokens.length === this.contextLength) progress.ending = "context-full";
      const piece = await spell(progress.ending !== undefined);
      if (piece) yield piece;
      if (progress.ending) return;
    }
  }

  /** Holds the cache only while a batch runs, so a reply that is left unread blocks no other. */
  async *#draw(
    prompt: number[],
    settings: Required<Omit<GenerateOptions, "signal">> & GenerateOptions,
    progress: Progress,
  ) {
    const { temperature, topK, topP, repetitionPenalty, seed, signal } = settings;
    const declared = this.model.outputs.find(({ name }) => name === "logits")?.shape?.[2];
    const vocabulary = typeof declared === "number" ? declared : (this.#config.vocab_size ?? 0);
    const form = {
      vocabulary,
      isGreedy: temperature === 0,
      isPenalised: repetitionPenalty !== 1,
      candidates: topK || undefined,
    };
    const make = () => loadGraph(this.model.runtime, (media) => media.samplerGraph(form));
    const flags = new Uint8Array(vocabulary);
    for (const token of prompt) flags[token] = 1;
    const seen = form.isPenalised ? tensor(flags, [vocabulary], { dtype: "bool" }) : undefined;
    const sampler = { settings: tensor([temperature, topP, repetitionPenalty]), seed, seen } as Sampler;

    const all = [...prompt];
    const limit = Math.min(prompt.length + settings.maxTokens, this.contextLength);
    let decoding = 0;
    const advance = async (graph: Model) => {
      const began = performance.now();
      const count =
        all.length > prompt.length && this.model.backend === "webgpu"
          ? Math.min(TOKENS_PER_READBACK, limit - all.length)
          : 1;
      const reusedTokens = await this.#decoder.rewind(all);
      const drawn = await this.#decoder.advance(
        all.slice(reusedTokens),
        count,
        Object.assign(sampler, { graph }),
        signal,
      );
      const elapsed = performance.now() - began;
      all.push(...drawn);
      if (progress.statistics) {
        decoding += elapsed;
        progress.statistics.decodeTokensPerSecond = (1000 * (all.length - prompt.length - 1)) / decoding;
      } else {
        const prefillTokensPerSecond = (1000 * (prompt.length - reusedTokens)) / elapsed;
        progress.statistics = {
          promptTokens: prompt.length,
          reusedTokens,
          prefillMilliseconds: elapsed,
          prefillTokensPerSecond,
          decodeTokensPerSecond: null,
        };
      }
      return drawn;
    };
    try {
      while (all.length < limit) {
        const turn = this.#turn.then(() => this.#samplers.use(form, make, advance));
        this.#turn = turn.catch(() => {});
        yield* await turn;
      }
    } finally {
      if (sampler.seen instanceof ResidentTensor) await sampler.seen.dispose();
    }
  }
}

/** Takes `onnx/model_q4.onnx` if the repository has it, and otherwise `onnx/model.onnx`. */
export async function loadGenerator(source: RepositorySource, options: RepositoryOptions = {}): Promise<Generator> {
  const repository = new Repository(source, options);
  const [model, tokens, ...configs] = await together(
    repository.model(["onnx/model_q4.onnx", "onnx/model.onnx", "model.onnx"], {
      lastOnly: ["logits"],
      dimensions: { batch_size: 1 },
    }),
    Tokens.open(repository),
    repository.json<Config>("config.json"),
    repository.json<Config>("generation_config.json"),
  );
  const make = async () => new Generator(model, tokens, Object.assign({}, ...configs));
  return (await together(make(), Promise.resolve(model), Promise.resolve(tokens)))[0];
}

// Streams a language model's reply.

import { internal, type Model, ResidentTensor, tensor, WeftError } from "../index.js";
import { Graphs, loadGraph } from "../media/graphs.js";
import { Decoder, type Sampler } from "./decoder.js";
import { Repository, type RepositoryOptions, type RepositorySource } from "./repository.js";
import { type Config, type GenerateOptions, type Settings, settingsOf } from "./settings.js";
import { together } from "./together.js";
import { type Message, Tokens } from "./tokens.js";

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

export class TextGenerator {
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
      settingsOf(options, this.#config),
      progress,
    );
    return Object.assign(progress, { [Symbol.asyncIterator]: () => stream });
  }

  async dispose(): Promise<void> {
    this.#tokens.dispose();
    // A batch that is under way would otherwise leave a new cache behind. No other starts without a sampler.
    await Promise.all([this.#samplers.dispose(), this.#turn]);
    await this.#decoder.dispose();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  async *#stream(prompt: string | readonly Message[], settings: Settings, progress: Progress) {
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
  async *#draw(prompt: number[], settings: Settings, progress: Progress) {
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
export async function loadGenerator(source: RepositorySource, options: RepositoryOptions = {}): Promise<TextGenerator> {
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
  const make = async () => new TextGenerator(model, tokens, Object.assign({}, ...configs));
  return (await together(make(), model, tokens))[0];
}

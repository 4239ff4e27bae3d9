// Sentence vectors, pooled as a sentence-transformers repository says.

import { internal, type Model, type PendingTensor, type Tensor, tensor, WeftError } from "../index.js";
import { loadGraph } from "../media/graphs.js";
import { Repository, type RepositoryOptions, type RepositorySource } from "./repository.js";
import { together } from "./together.js";
import { Tokens } from "./tokens.js";

export interface EmbedderOptions extends RepositoryOptions {
  /** These overrule the repository's configuration. Where it has none, vectors are the mean, normalised. */
  pooling?: "mean" | "first" | "last" | "max";
  normalise?: boolean;
}

/** A batch holds up to this many tokens, padding included, and no text under this share of its longest. */
const BATCH_TOKENS = 4096;
const LEAST_FILL = 0.7;

const POOLINGS = { mean_tokens: "mean", cls_token: "first", lasttoken: "last", max_tokens: "max" } as const;

async function configuredPooling(repository: Repository): Promise<EmbedderOptions> {
  const modules = await repository.json<{ type: string }[]>("modules.json");
  const kinds = Array.isArray(modules) ? modules.map((module) => String(module?.type).split(".").at(-1)) : undefined;
  const config = (await repository.json<Record<string, unknown>>("1_Pooling/config.json")) ?? {};
  const modes = Object.keys(config).filter((name) => name.startsWith("pooling_mode_") && config[name]);
  const pooling = POOLINGS[modes[0]?.replace("pooling_mode_", "") as keyof typeof POOLINGS];
  const lacking =
    kinds?.find((kind) => !/^(Transformer|Pooling|Normalize)$/.test(String(kind))) ??
    (modes.length > Number(Boolean(pooling)) && modes.join(" with "));
  if (lacking)
    throw new WeftError(
      "unsupported",
      `The repository asks for ${lacking}, which Weft lacks. Set the pooling option, or run the model itself.`,
    );
  return { pooling, normalise: kinds?.includes("Normalize") };
}

export class Embedder {
  readonly model: Model;
  readonly #tokens: Tokens;
  readonly #pooler: Model;
  readonly #longest: number;

  /** @internal */
  constructor(model: Model, tokens: Tokens, pooler: Model, longest: number) {
    this.model = model;
    this.#tokens = tokens;
    this.#pooler = pooler;
    this.#longest = longest;
  }

  /** A vector for each text, in order. A text past the model's length is cut. */
  async embed(
    texts: readonly string[],
    options: { signal?: AbortSignal; priority?: number } = {},
  ): Promise<Float32Array[]> {
    internal.ensureArgument(
      Array.isArray(texts) && texts.every((text) => typeof text === "string"),
      "embed takes an array of strings.",
    );
    const encoded = await this.#tokens.call("encode", { texts: [...texts], longest: this.#longest });
    const waiting = encoded.map((ids, place) => ({ ids, place })).sort((a, b) => b.ids.length - a.ids.length);
    const vectors: Float32Array[] = Array(texts.length);
    for (let first = 0; first < waiting.length; ) {
      const length = Math.max(1, waiting[first]?.ids.length ?? 0);
      const rows = waiting
        .slice(first, first + Math.ceil(BATCH_TOKENS / length))
        .filter(({ ids }, row) => row === 0 || ids.length >= LEAST_FILL * length);
      const batch = rows.map(({ ids }) => ids);
      const { data } = await this.#run(batch, length, options);
      const width = data.length / rows.length;
      for (const [row, { place }] of rows.entries())
        vectors[place] = data.slice(row * width, (row + 1) * width) as Float32Array;
      first += rows.length;
    }
    return vectors;
  }

  async dispose(): Promise<void> {
    this.#tokens.dispose();
    await Promise.all([this.model.dispose(), this.#pooler.dispose()]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  async #run(rows: number[][], length: number, options: { signal?: AbortSignal; priority?: number }): Promise<Tensor> {
    const filled = (value: (id: number | undefined) => number, dtype = "int64") =>
      tensor(
        rows.flatMap((ids) => Array.from({ length }, (_, place) => value(ids[place]))),
        [rows.length, length],
        { dtype: dtype as "int64" },
      );
    const isToken = (id: number | undefined) => Number(id !== undefined);
    const makers: Record<string, (id: number | undefined) => number> = {
      input_ids: (id) => id ?? 0,
      attention_mask: isToken,
      token_type_ids: () => 0,
    };
    const inputs = this.model.inputs.flatMap(({ name, dtype }) =>
      makers[name] ? [[name, filled(makers[name], dtype)]] : [],
    );
    const batch = this.model.runtime.batch();
    const [states] = Object.values(batch.run(this.model, Object.fromEntries(inputs)));
    const pooled = batch.run(this.#pooler, { states: states as PendingTensor, mask: filled(isToken) });
    return (await batch.submit(pooled, options)).vectors as Tensor;
  }
}

export async function loadEmbedder(source: RepositorySource, options: EmbedderOptions = {}): Promise<Embedder> {
  const repository = new Repository(source, options);
  const [model, tokens, configured, sentence, config] = await together(
    repository.model(["onnx/model.onnx", "model.onnx"], {}),
    Tokens.open(repository),
    options.pooling ? options : configuredPooling(repository),
    repository.json<{ max_seq_length: number }>("sentence_bert_config.json"),
    repository.json<{ max_position_embeddings: number }>("config.json"),
  );
  const { pooling = configured.pooling, normalise = configured.normalise } = options;
  const pooler = loadGraph(model.runtime, (media) =>
    media.poolingGraph({ pooling, normalise, dtype: model.outputs[0]?.dtype }),
  );
  const limits = [sentence?.max_seq_length, tokens.config.model_max_length, config?.max_position_embeddings];
  const parts = await together(model, tokens, pooler);
  return new Embedder(...parts, Math.min(...limits.filter((limit) => typeof limit === "number")));
}

/** Loads a model, embeds some texts and frees it. For more than one call, keep an embedder. */
export async function embed(
  source: RepositorySource,
  texts: readonly string[],
  options: EmbedderOptions = {},
): Promise<Float32Array[]> {
  const embedder = await loadEmbedder(source, options);
  return embedder.embed(texts, { signal: options.signal }).finally(() => embedder.dispose());
}

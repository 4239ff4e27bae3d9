// weft-runtime/generate: text from language models, and vectors from sentences.

export { type Embedder, type EmbedderOptions, embed, loadEmbedder } from "./generate/embedder.js";
export {
  loadGenerator,
  type Reply,
  type ReplyStatistics,
  type TextGenerator,
} from "./generate/generator.js";
export type { RepositoryOptions, RepositorySource } from "./generate/repository.js";
export type { GenerateOptions } from "./generate/settings.js";
export type { Message } from "./generate/tokens.js";

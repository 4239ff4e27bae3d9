// Draws one reply's tokens, a batch at a time, and times them.

import type { Model } from "../index.js";
import type { Constraint } from "./constraint.js";
import type { Lease } from "./conversations.js";
import type { Decoder } from "./decoder.js";
import type { ReplyStatistics } from "./reply.js";
import type { TokenSampler } from "./sampler.js";

/** The tokens that a GPU draws for each readback. More hide more of its wait, but come in larger bursts. */
export const TOKENS_PER_READBACK = 8;

/** A quick GPU draws more: as many as take this long, which no reader notices, up to the most. */
const BURST_MILLISECONDS = 50;
const MOST_TOKENS_PER_READBACK = 32;

export interface DrawingParts {
  lease: Lease;
  sampler: TokenSampler;
  /** The most tokens of the prompt and the reply together. */
  limit: number;
  isOnGpu: boolean;
  /** Whether tokens that were drawn in vain are cheap to take back. */
  canRewind: boolean;
  signal: AbortSignal | undefined;
}

export class Drawing {
  statistics: ReplyStatistics | undefined;
  /** The grammar that the next tokens are held to. */
  constraint: Constraint | undefined;
  readonly #parts: DrawingParts;
  readonly #promptLength: number;
  /** The prompt's and the reply's. */
  readonly #tokens: number[];
  #decodeMilliseconds = 0;

  constructor(parts: DrawingParts) {
    this.#parts = parts;
    this.#tokens = [...parts.lease.prompt.ids];
    this.#promptLength = this.#tokens.length;
    parts.sampler.restart(this.#tokens);
  }

  /** Holds all but the reply's first `kept` tokens to a grammar. Any that were drawn beyond those are drawn again. */
  constrain(constraint: Constraint, kept: number): void {
    const { sampler } = this.#parts;
    this.constraint = constraint;
    this.#tokens.length = this.#promptLength + kept;
    sampler.form = { ...sampler.form, isMasked: true };
    sampler.restart(this.#tokens);
  }

  /** The next few tokens, chosen by the sampler's graph. */
  next(graph: Model): Promise<number[]> {
    this.#parts.sampler.graph = graph;
    return this.#parts.lease.use(this.#tokens, (decoder) => this.#advance(decoder));
  }

  async #advance(decoder: Decoder): Promise<number[]> {
    const { constraint } = this;
    const { lease, sampler, signal } = this.#parts;
    const began = performance.now();
    const reused = await decoder.rewind(this.#tokens);
    if (reused < lease.prompt.lasting)
      await decoder.checkpoint(this.#tokens.slice(reused, lease.prompt.lasting), signal);

    sampler.mask = constraint?.mask;
    const drawn = await decoder.advance(this.#tokens.slice(decoder.length), this.#count(), sampler, signal);
    const accepted = constraint ? await constraint.follow(drawn) : drawn;
    this.#tokens.push(...accepted);
    if (String(accepted) !== String(drawn)) sampler.restart(this.#tokens);

    this.#record(performance.now() - began, reused);
    return accepted;
  }

  /** Under a grammar, drawing ahead bets that the mask will stay, so the bet grows with how long it has. */
  #count(): number {
    const { constraint } = this;
    const { limit, isOnGpu, canRewind } = this.#parts;
    if (!isOnGpu || !this.statistics || (constraint && !canRewind)) return 1;
    const bet = constraint ? 1 + Math.floor(constraint.steadiness / 2) : Infinity;
    const timely = Math.floor(((this.statistics.decodeTokensPerSecond ?? 0) * BURST_MILLISECONDS) / 1000);
    const burst = Math.min(Math.max(timely, TOKENS_PER_READBACK), MOST_TOKENS_PER_READBACK);
    return Math.min(burst, limit - this.#tokens.length, bet);
  }

  #record(milliseconds: number, reusedTokens: number): void {
    if (this.statistics) {
      this.#decodeMilliseconds += milliseconds;
      const decoded = this.#tokens.length - this.#promptLength - 1;
      this.statistics.decodeTokensPerSecond = (1000 * decoded) / this.#decodeMilliseconds;
      return;
    }
    const promptTokens = this.#parts.lease.encodedTokens ?? this.#promptLength;
    this.statistics = {
      promptTokens,
      reusedTokens,
      prefillMilliseconds: milliseconds,
      prefillTokensPerSecond: (1000 * (promptTokens - reusedTokens)) / milliseconds,
      decodeTokensPerSecond: null,
    };
  }
}

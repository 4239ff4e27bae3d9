// The page's side of the worker that tokenises.

import { type ErrorCode, internal, WeftError } from "../index.js";
import type { Repository } from "./repository.js";

export interface Message {
  role: string;
  content: string;
}

export interface TextMethods {
  open(files: { tokenizer: Blob; config: Record<string, unknown>; template: string | undefined }): void;
  /** A text that is too long loses its last words, and keeps the special tokens behind them. */
  encode(request: { texts: readonly string[]; longest?: number }): number[][];
  chat(messages: readonly Message[]): number[];
  /** The text that `added` brings after `context`, and whether it ends within a character. */
  decode(request: { context: number[]; added: number[] }): { text: string; isBroken: boolean };
}

export type TextCall = { id: number; build: string; method: keyof TextMethods; request: unknown };
export type TextAnswer = { id: number; result?: unknown; failure?: { code: ErrorCode; message: string } };

export class Tokens {
  readonly config: Record<string, unknown>;
  readonly #pending = new Map<number, { resolve(result: never): void; reject(error: WeftError): void }>();
  readonly #worker: ReturnType<typeof internal.startWorker<TextAnswer, TextCall>>;
  #ended: WeftError | undefined;
  #count = 0;

  private constructor(script: URL, config: Record<string, unknown>) {
    this.config = config;
    this.#worker = internal.startWorker<TextAnswer, TextCall>(script, {
      receive: ({ id, result, failure }) => {
        const pending = this.#pending.get(id);
        this.#pending.delete(id);
        this.#worker.keepAlive?.(this.#pending.size > 0);
        if (failure) pending?.reject(new WeftError(failure.code, failure.message));
        else pending?.resolve(result as never);
      },
      broken: (reason) =>
        this.#end(
          new WeftError(
            "worker-blocked",
            `The tokeniser's worker stopped (${reason}). Check that text-worker.js is served beside worker.js.`,
          ),
        ),
    });
  }

  static async open(repository: Repository): Promise<Tokens> {
    if (!internal.canStartWorkers)
      throw new WeftError(
        "unsupported",
        "Tokenising needs a worker, and none can be started from here. Call it from a page.",
      );
    const [tokenizer, config = {}] = await Promise.all([
      repository.required("tokenizer.json"),
      repository.json<Record<string, unknown>>("tokenizer_config.json"),
    ]);
    const template = config.chat_template
      ? undefined
      : await (await repository.optional("chat_template.jinja"))?.text();
    const tokens = new Tokens(
      repository.runtime.locate("text-worker.js", () => new URL("./text-worker.js", import.meta.url)),
      config,
    );
    await tokens.call("open", { tokenizer, config, template }).catch((error: unknown) => {
      tokens.dispose();
      throw error;
    });
    return tokens;
  }

  call<Method extends keyof TextMethods>(
    method: Method,
    request: Parameters<TextMethods[Method]>[0],
  ): Promise<ReturnType<TextMethods[Method]>> {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      this.#worker.post({ id: ++this.#count, build: BUILD_ID, method, request });
      this.#pending.set(this.#count, { resolve, reject });
      this.#worker.keepAlive?.(true);
    });
  }

  dispose(): void {
    this.#end(new WeftError("disposed", "The model has been disposed. Load it again."));
  }

  #end(error: WeftError): void {
    this.#ended ??= error;
    this.#worker.close();
    for (const { reject } of this.#pending.values()) reject(this.#ended);
    this.#pending.clear();
  }
}

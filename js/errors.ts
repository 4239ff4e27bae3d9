// The one error type, and its form in messages.

export type ErrorCode =
  | "aborted"
  | "asset-unavailable"
  | "build-mismatch"
  | "checksum-mismatch"
  | "device-lost"
  | "disposed"
  | "download-failed"
  | "file-unreadable"
  | "git-lfs-pointer"
  | "html-page"
  | "index-out-of-range"
  | "internal"
  | "invalid-argument"
  | "invalid-model"
  | "limit-exceeded"
  | "missing-external-data"
  | "missing-input"
  | "model-changed"
  | "not-onnx"
  | "out-of-memory"
  | "truncated-model"
  | "unknown-input"
  | "unknown-output"
  | "unsupported"
  | "unsupported-operator"
  | "wasm-blocked"
  | "webgpu-unavailable"
  | "worker-blocked"
  | "worker-crashed"
  | "wrong-shape"
  | "wrong-type";

/** Every failure of Weft's. `code` is stable; `message` says what to do. */
export class WeftError extends Error {
  override readonly name = "WeftError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is WeftError {
  return error instanceof WeftError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function abortError(signal?: AbortSignal): WeftError {
  return new WeftError("aborted", "The call was aborted by its signal.", { cause: signal?.reason });
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortError(signal);
}

export function ensureArgument(holds: unknown, message: string): asserts holds {
  if (!holds) throw new WeftError("invalid-argument", message);
}

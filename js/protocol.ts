// The messages between a client and the host that owns the engine.
//
// A call names a method and is answered once. Whatever lives in the host (a loader, a model) is known by a handle that
// the client picks, so calls can be sent without waiting for earlier answers, and an aborted call leaks nothing.

import type { ErrorCode } from "./errors.js";
import type {
  Backend,
  EngineOptions,
  Inspection,
  Port,
  RuntimeInfo,
  RuntimeStatistics,
  Stage,
  Tuning,
} from "./types.js";

export type Handle = number;
export type Bytes = Uint8Array<ArrayBuffer>;

export interface WireTensor {
  name: string;
  /** Its place among a model's inputs. */
  port?: number;
  dtype: string;
  shape: number[];
  /** A resident tensor has a handle instead. */
  bytes?: Bytes;
  /** The bytes are still the caller's own, and are copied as the call is sent. */
  isBorrowed?: boolean;
  /** The bytes are in shared memory, and this counts those that have arrived. */
  filled?: Int32Array;
  handle?: Handle;
  /** Where a resident tensor is in the CPU's memory. */
  address?: number;
  /** The axis that is stored first: 0, except in a key-value cache. */
  leading?: number;
  layout?: "nchw" | "nhwc";
  /** The bytes are float32 values that stand for a 16-bit float type. */
  widened?: boolean;
  /** For a kernel's argument: the handle that it is to have afterwards, and whether a measured run reads it back. */
  keep?: Handle;
  isRead?: boolean;
  /** A `GPUBuffer` that the caller lends. */
  buffer?: object;
}

export interface LoaderOptions {
  dimensions?: Record<string, number>;
  backend?: Backend;
  separateDimensions?: boolean;
  outputs?: string[];
  lastOnly?: string[];
  flags?: Record<string, boolean>;
  tuning?: Tuning;
  operators?: OperatorRequest[];
}

/** The outputs that hold strings, which the engine gives as positions in `labels`. */
export interface Labelling {
  labelled: string[];
  labels: string[];
}

/** One of a kernel's buffers. */
export interface Binding {
  name: string;
  group: number;
  binding: number;
  access: "uniform" | "read" | "read_write";
  /** The type of its elements, unless it holds structures. */
  dtype?: "float32" | "float16" | "int32" | "uint32";
  leastBytes: number;
}

export type WireSize = number | { input: number; axis?: number };
export type WireArgument =
  { input: number } | { bytes: Bytes } | { sizes: WireSize[]; output?: number; dtype?: string };

export interface OperatorRequest {
  name: string;
  kernel: Handle;
  workgroupSize: number[];
  arguments: WireArgument[];
  invocations?: WireSize[];
}

export interface Description {
  inputs: Port[];
  outputs: Port[];
  backend: Backend;
  /** The outputs that grow in place, if they are in a CPU memory that the client can see. */
  caches: { names: string[]; memory?: WebAssembly.Memory };
}

/** Resolves once the host has heard its messages, and says whether the call is to go on. */
export type Pause = () => Promise<boolean>;

/** The CPU, as the WGSL compiler needs to know it. */
export interface ShaderTarget {
  hasSimd: boolean;
  isMemoryShared: boolean;
  threads: number;
}

export interface KernelRequest {
  handle: Handle;
  code: string;
  /** The entry point as WebAssembly, if it is to run on the CPU. */
  module?: Uint8Array;
  entry: string;
  constants: object;
  bindings: Binding[];
}

/** A resident tensor's very memory: a view on the CPU, or else its buffer and what encodes commands on it. */
export interface Exposed {
  shape: number[];
  view?: Uint8Array;
  buffer?: object;
  device?: object;
  encoder?: object;
}

/** What becomes of an output: one of these, or else the handle under which it is kept. */
export const UNWANTED = 0;
export const READ = -1;

/**
 * A decoder has dozens of inputs and outputs for each token, and an object or a string for each would cost more than
 * the GPU's work. So they go by their places among the model's ports, as plain numbers.
 */
export interface RunRequest {
  model: Handle;
  /** The inputs that need more than a handle. Each has its `port`. */
  inputs: WireTensor[];
  /** For each input, its handle, or 0. */
  residents: Handle[];
  /** For each output: `UNWANTED`, `READ` or a handle. */
  fates: number[];
  rawHalves?: boolean;
  /** Arrays to read outputs into. One that is too short is passed over. */
  into?: { port: number; bytes: Bytes }[];
  /** Within a batch: no outputs are described, and the call may end before the device has. */
  deferred?: boolean;
}

/** A run's outputs, in the order of their ports. */
export interface RunResult {
  /** Those that were read. */
  tensors: WireTensor[];
  /** The forms of those that were kept. A run of outputs that are alike has one. */
  forms?: WireTensor[];
  /** For each kept one, the place of its form and then its address. */
  kept?: number[];
}

/** Where a model's last run on the CPU had its tensors, if it can be repeated just so. */
export interface ReplayLayout {
  memory: WebAssembly.Memory;
  /** The address of each input, by its port. */
  inputs: number[];
  /** The ports of the inputs whose contents must stay the same. */
  fixed: number[];
  outputs: number[];
}

/** A step of a batch. `release` lists what no later step needs. */
type StageOf<Kind, Fields> = { kind: Kind; inputs: WireTensor[]; release: Handle[] } & Fields;
export type KernelStage = StageOf<"kernel", { kernel: Handle; grid: number[] }>;
export type BatchStage =
  | KernelStage
  | StageOf<"model", RunRequest>
  | StageOf<"picture", { picture: ImageBitmap | VideoFrame; shape: number[]; handle: Handle }>;

export interface BatchRequest {
  stages: BatchStage[];
  /** Freed at the end, whatever happens. */
  made: Handle[];
  read: Handle[];
  keep: { handle: Handle; as: Handle }[];
  /** Padded RGBA rows, to be returned as a bitmap. The first tensor read holds its width. */
  draw?: Handle;
  rawHalves: boolean;
}

export type Measure = "phases" | "whole" | "steps";

/** Milliseconds, from one run. */
export interface Measurement
  extends Record<"queueing" | "upload" | "execution" | "wait" | "readback" | "device", number> {
  /** Why the device has no clock. There are then no figures. */
  untimed?: string;
  steps: (Record<"calls" | "operations" | "bytes" | "milliseconds", number> & {
    name: string;
    results: string[];
    operands: string[];
    operation: string;
    kernels: string[];
    nodes: string[];
  })[];
}

/** A model's file without some of its weights, which follow as external data at the location `OWN_FILE`. */
export interface Outline {
  chunk: Bytes;
  /** For each weight, where in the chunk it belongs, and then its length. */
  gaps: number[];
}

export const OWN_FILE = "";

/** A load whose outline, or first chunk, has reached a host that is still starting. */
export interface WaitingLoad extends Outline {
  options: LoaderOptions;
}

interface Methods {
  statistics(request: null): RuntimeStatistics;
  open(request: { loader: Handle; options: LoaderOptions }): void;
  push(request: { loader: Handle; chunk: Bytes; gaps?: Outline["gaps"] }): void;
  /** Pushes a whole file, after `module`, which is ml.wasm, has expanded all its operators but the `kept` ones. */
  expand(request: { loader: Handle; file: Blob; module: WebAssembly.Module; kept: string[] }): Labelling;
  finish(request: { loader: Handle }): { locations: string[]; needsCpu: string | undefined; needsExpansion: boolean };
  pushExternal(request: { loader: Handle; location: string; offset: number; chunk: Bytes }): void;
  inspect(request: { loader: Handle }): Inspection;
  compile(request: { loader: Handle; model: Handle; isLocal: boolean }): Description;
  run(request: RunRequest): RunResult;
  batch(request: BatchRequest): { tensors: WireTensor[]; kept: WireTensor[]; bitmap?: ImageBitmap };
  measure(request: (KernelStage | RunRequest) & { measure: Measure; repeats: number }): Measurement;
  retune(request: { model: Handle; tuning: Tuning }): void;
  shaderTarget(request: null): ShaderTarget;
  kernel(request: KernelRequest): void;
  upload(request: { handle: Handle; tensor: WireTensor }): void;
  read(request: { handle: Handle; rawHalves: boolean }): { tensors: WireTensor[] };
  truncate(request: { handle: Handle; as: Handle; length: number }): WireTensor;
  /** Only within one thread. */
  expose(request: { handle: Handle }): { buffer?: object; view?: Uint8Array };
  explain(request: { model: Handle; stage: Stage }): string;
  release(request: { handles: Handle[] }): void;
}

export type Method = keyof Methods;
export type RequestOf<M extends Method> = Parameters<Methods[M]>[0];
export type ResultOf<M extends Method> = ReturnType<Methods[M]>;

export interface Call<M extends Method = Method> {
  kind: "call";
  id: number;
  priority: number;
  method: M;
  request: RequestOf<M>;
}

export type ToHost =
  | { kind: "start"; build: string; module: WebAssembly.Module; options: EngineOptions; script: string }
  | Call
  | { kind: "cancel"; id: number };

export interface Failure {
  code: ErrorCode;
  message: string;
}

export type ToClient =
  | { kind: "ready"; info: RuntimeInfo; deviceStart: number }
  /** `spent` are large input buffers, for the client to fill again. */
  | { kind: "result"; id: number; result: unknown; spent: ArrayBuffer[] }
  /** After device loss a run or a batch comes back with its inputs, so that it can be tried on a new device. */
  | { kind: "failure"; id: number; failure: Failure; request?: RunRequest | BatchRequest }
  /** The GPU is gone, whether or not a call has noticed. */
  | { kind: "lost" }
  /** The host can answer nothing more. */
  | { kind: "fatal"; failure: Failure };

export type Post<Message> = (message: Message, transfer?: Transferable[]) => void;

/** Those that can be transferred. */
export function buffersOf(tensors: WireTensor[]): ArrayBuffer[] {
  const buffers: ArrayBuffer[] = [];
  for (const { bytes, isBorrowed, filled } of tensors)
    if (bytes && !isBorrowed && !filled && !buffers.includes(bytes.buffer)) buffers.push(bytes.buffer);
  return buffers;
}

export function inputsOf(request: BatchRequest | BatchStage | RunRequest): WireTensor[] {
  return "stages" in request ? request.stages.flatMap(({ inputs }) => inputs) : request.inputs;
}

/** Those of the resident tensors that a call takes. */
export function handlesOf({ inputs, residents = [] }: { inputs: WireTensor[]; residents?: Handle[] }): Handle[] {
  return [...inputs.map(({ handle = 0 }) => handle), ...residents].filter((handle) => handle !== 0);
}

export function transferablesOf(request: BatchRequest | BatchStage | RunRequest): Transferable[] {
  const stages = "stages" in request ? request.stages : [request];
  const pictures = stages.flatMap((stage) => ("picture" in stage ? stage.picture : []));
  return [...buffersOf(inputsOf(request)), ...pictures];
}

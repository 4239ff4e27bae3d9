// What the build supplies: its ID, and the bindings that wasm-bindgen generates from the crates.

declare const BUILD_ID: string;

declare module "weft-bindings" {
  type Wire = import("./protocol.js").WireTensor;
  type Pause = () => Promise<boolean>;
  type Request = import("./protocol.js").RunRequest;
  type Half = "float16" | "bfloat16";

  export default function initialise(options: { module_or_path: WebAssembly.Module }): Promise<unknown>;

  export class Engine {
    static create(
      options: import("./types.js").EngineOptions,
      pool: import("./host/threads.js").ThreadPool,
    ): Promise<Engine>;
    info(): import("./types.js").RuntimeInfo;
    statistics(): import("./types.js").RuntimeStatistics;
    loader(options: import("./protocol.js").LoaderOptions): Loader;
    requireGpu(): void;
    kernel(description: import("./protocol.js").RequestOf<"kernel">): Promise<Kernel>;
    upload(handle: number, tensor: Wire): void;
    read(handles: number[]): Promise<Wire[]>;
    recover(): Promise<void>;
    anticipate(): void;
    alias(handle: number, as: number, length?: number): Wire;
    expose(handle: number): Exposed;
    release(handle: number): void;
    free(): void;
  }

  export interface Exposed {
    shape: number[];
    view?: Uint8Array;
    buffer?: GPUBuffer;
    device?: GPUDevice;
    encoder?: GPUCommandEncoder;
  }

  export class Kernel {
    run(stage: import("./protocol.js").KernelStage, pause: Pause): Promise<void>;
    measure(request: Request, pause: Pause): Promise<import("./protocol.js").Measurement>;
    free(): void;
  }

  export class Loader {
    define(kernel: Kernel, operator: import("./protocol.js").OperatorRequest): void;
    push(chunk: Uint8Array): void;
    finish(): string[];
    needsCpu(): string | undefined;
    pushExternal(location: string, offset: number, chunk: Uint8Array): void;
    inspect(): import("./types.js").Inspection;
    compile(pause: Pause): Promise<Model>;
    free(): void;
  }

  export class Model {
    describe(isLocal: boolean): import("./protocol.js").Description;
    retune(request: { tuning: string }): void;
    run(request: Request & { deferred?: boolean }, pause: Pause): Promise<Wire[]>;
    measure(request: Request, pause: Pause): Promise<import("./protocol.js").Measurement>;
    explain(stage: import("./types.js").Stage): string;
    free(): void;
  }

  export function expandHalves(dtype: Half, bytes: Uint8Array): Float32Array<ArrayBuffer>;
  export function packHalves(dtype: Half, values: Float32Array): Uint8Array<ArrayBuffer>;
}

declare module "weft-reflect" {
  export default function initialise(options: { module_or_path: WebAssembly.Module }): Promise<unknown>;

  export class Shader {
    constructor(source: string);
    entries(): string[];
    describe(
      entry: string,
      constants: object,
    ): { workgroupSize: number[]; bindings: import("./protocol.js").Binding[]; constants: object };
    encode(name: string, value: unknown): Uint8Array<ArrayBuffer>;
    free(): void;
  }
}

declare module "weft-media" {
  export default function initialise(options: { module_or_path: WebAssembly.Module }): Promise<unknown>;

  export class ImageSteps {
    constructor(source: object, options: object);
    readonly width: number;
    readonly height: number;
    take(): Uint8Array;
    toSource(left: number, top: number, right: number, bottom: number): Float64Array;
    free(): void;
  }

  export function resultGraph(options: object): Uint8Array;
  export function audioGraph(options: object): Uint8Array;
  export function samplerGraph(options: object): Uint8Array;
  export function poolingGraph(options: object): Uint8Array;
}

declare module "weft-optimize" {
  export default function initialise(options: { module_or_path: WebAssembly.Module }): Promise<unknown>;

  export function decodeNpy(
    file: Uint8Array,
    name: string,
  ): { dtype: string; shape: Uint32Array; bytes: Uint8Array<ArrayBuffer> };
  export function encodeNpy(dtype: string, shape: Uint32Array, bytes: Uint8Array): Uint8Array;

  export class Optimiser {
    constructor(file: Uint8Array);
    externalLocations(): string[];
    provide(location: string, file: Uint8Array): void;
    fixDimension(name: string, size: number): void;
    constantPart(): Uint8Array | undefined;
    fold(name: string, dtype: string, shape: Uint32Array, bytes: Uint8Array): void;
    simplify(): void;
    shrink(format: string): void;
    write(location: string | undefined): Uint8Array;
    externalData(): Uint8Array;
  }
}

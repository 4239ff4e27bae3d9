// What the build supplies: its ID, and the bindings that wasm-bindgen generates from crates/weft-web.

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
    statistics(): import("./types.js").Statistics;
    loader(options: import("./protocol.js").LoaderOptions): Loader;
    upload(handle: number, tensor: Wire): Promise<void>;
    read(handle: number): Promise<Wire>;
    release(handle: number): void;
    free(): void;
  }

  export class Loader {
    push(chunk: Uint8Array): void;
    finish(): string[];
    needsCpu(): string | undefined;
    pushExternal(location: string, offset: number, chunk: Uint8Array): void;
    inspect(): import("./types.js").Inspection;
    compile(pause: Pause): Promise<Model>;
    free(): void;
  }

  export class Model {
    describe(): import("./protocol.js").Description;
    run(request: Request, pause: Pause): Promise<Wire[]>;
    measure(request: Request, pause: Pause): Promise<import("./protocol.js").Measurement>;
    explain(stage: import("./types.js").Stage): string;
    free(): void;
  }

  export function expandHalves(dtype: Half, bytes: Uint8Array): Float32Array<ArrayBuffer>;
  export function packHalves(dtype: Half, values: Float32Array): Uint8Array<ArrayBuffer>;
}

// What the build supplies: its ID, and the bindings that wasm-bindgen generates from crates/weft-web.

declare const BUILD_ID: string;

declare module "weft-bindings" {
  type Wire = import("./protocol.js").WireTensor;
  type Half = "float16" | "bfloat16";

  export default function initialise(options: { module_or_path: WebAssembly.Module }): Promise<unknown>;

  export class Engine {
    static create(options: import("./types.js").EngineOptions): Promise<Engine>;
    info(): import("./types.js").RuntimeInfo;
    statistics(): import("./types.js").Statistics;
    loader(options: import("./protocol.js").LoaderOptions): Loader;
    free(): void;
  }

  export class Loader {
    push(chunk: Uint8Array): void;
    finish(): string[];
    needsCpu(): string | undefined;
    pushExternal(location: string, offset: number, chunk: Uint8Array): void;
    inspect(): import("./types.js").Inspection;
    compile(): Promise<Model>;
    free(): void;
  }

  export class Model {
    describe(): import("./protocol.js").Description;
    run(inputs: Wire[], outputs: string[] | undefined, pause: () => Promise<boolean>): Promise<Wire[]>;
    explain(stage: import("./types.js").Stage): Promise<string>;
    free(): void;
  }

  export function expandHalves(dtype: Half, bytes: Uint8Array): Float32Array<ArrayBuffer>;
  export function packHalves(dtype: Half, values: Float32Array): Uint8Array<ArrayBuffer>;
}

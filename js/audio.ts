// weft-runtime/audio: from sound to a speech model's input.

import { internal, type Model, type ResidentTensor, type Runtime, type Tensor, tensor } from "./index.js";
import { Graphs, loadGraph, started } from "./media/graphs.js";

/** An `AudioBuffer`, or samples from -1 to 1: one array, or one for each channel. */
export type AudioSource =
  | Pick<AudioBuffer, "sampleRate" | "numberOfChannels" | "getChannelData">
  | { samples: Float32Array | readonly Float32Array[]; sampleRate: number };

export interface AudioPipelineOptions {
  /** A parsed `preprocessor_config.json`, of Whisper or Wav2Vec2. Without one, the result is the wave, `[1, length]`. */
  config?: object;
  /** The rate to resample to; the configuration's by default. */
  sampleRate?: number;
  dtype?: "float32" | "float16";
  runtime?: Runtime;
}

function samplesOf(source: AudioSource): Tensor {
  internal.ensureArgument(typeof source === "object" && source, "Sound is an AudioBuffer, or { samples, sampleRate }.");
  internal.ensureArgument(source.sampleRate > 0, "Give the sound's sampleRate beside its samples.");
  const channels =
    "getChannelData" in source
      ? Array.from({ length: source.numberOfChannels }, (_, channel) => source.getChannelData(channel))
      : [source.samples].flat();
  const length = channels[0]?.length ?? 0;
  const isSound =
    length > 0 && channels.every((channel) => channel instanceof Float32Array && channel.length === length);
  internal.ensureArgument(isSound, "Each channel must be a Float32Array, all of one length, and not empty.");
  const all = new Float32Array(channels.length * length);
  for (const [place, channel] of channels.entries()) all.set(channel, place * length);
  return tensor(all, [channels.length, length]);
}

/** Mixes to mono, resamples, and takes the configuration's features. Whisper's cover one chunk: 30 seconds. */
class AudioPipeline {
  readonly runtime: Runtime;
  readonly #options: AudioPipelineOptions;
  readonly #graphs = new Graphs<Model>();

  /** @internal */
  constructor(runtime: Runtime, options: AudioPipelineOptions) {
    this.runtime = runtime;
    this.#options = { ...options };
  }

  run(source: AudioSource, options?: { signal?: AbortSignal; keep?: false }): Promise<Tensor>;
  run(source: AudioSource, options: { signal?: AbortSignal; keep: true }): Promise<ResidentTensor>;
  async run(
    source: AudioSource,
    { signal, keep = false }: { signal?: AbortSignal; keep?: boolean } = {},
  ): Promise<unknown> {
    const samples = samplesOf(source);
    const make = () =>
      loadGraph(this.runtime, (media) => media.audioGraph({ ...this.#options, sourceRate: source.sampleRate }));
    const options = { signal, transfer: true, keep: keep ? ["features"] : [] };
    return (await this.#graphs.use(source.sampleRate, make, (graph) => graph.run({ samples }, options))).features;
  }

  dispose(): Promise<void> {
    return this.#graphs.dispose();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }
}

export type { AudioPipeline };

export async function createAudioPipeline(options: AudioPipelineOptions = {}): Promise<AudioPipeline> {
  return new AudioPipeline(await started(options.runtime), options);
}

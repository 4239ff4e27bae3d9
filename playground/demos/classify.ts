import { load, type StandaloneLoadOptions } from "weft-runtime";
import { createImagePipeline } from "weft-runtime/image";

/** `locate` gives one of the repository's files, as a URL or a Blob. */
export async function createClassifier(locate: (path: string) => string | Blob, options: StandaloneLoadOptions) {
  const json = async (file: string | Blob) =>
    (typeof file === "string" ? await fetch(file) : new Response(file)).json();
  const model = await load(locate("onnx/model.onnx"), options);
  const pipeline = await createImagePipeline({
    steps: [{ op: "preprocessor", config: await json(locate("preprocessor_config.json")) }],
    model,
    after: { op: "classify", labels: (await json(locate("config.json"))).id2label },
  });
  return { pipeline, dispose: () => pipeline.dispose().then(() => model.dispose()) };
}

// Any source of an image, as bytes or as a picture for the GPU. The platform decodes.

import { type Backend, internal, WeftError } from "../index.js";

type Format = "rgba" | "bgra" | "rgbx" | "bgrx" | "rgb" | "bgr" | "grey" | "nv12" | "i420";

/** Rows without padding. An `ImageData` is one. */
export interface RawImage {
  data: Uint8Array | Uint8ClampedArray;
  width: number;
  height: number;
  /** The default is "rgba". */
  format?: Format;
}

/** A string is a URL, or in Node a path. */
export type ImageSource =
  | RawImage
  | Blob
  | string
  | URL
  | ImageBitmap
  | VideoFrame
  | HTMLImageElement
  | HTMLVideoElement
  | HTMLCanvasElement
  | OffscreenCanvas;

export interface Form {
  width: number;
  height: number;
  format: Format;
  /** The pixels of a stored row. */
  stride: number;
  /** What shows it upright: a clockwise turn in degrees, then a mirroring. */
  rotation?: number;
  flip?: boolean;
}

/** `isOwn` says that nobody else holds the bytes, which can then be transferred. */
export type Pixels = { form: Form } & ({ data: Uint8Array; isOwn: boolean } | { picture: ImageBitmap | VideoFrame });

/** A texture's rows are copied in units of 256 bytes. */
export const ROW_ALIGNMENT = 64;

/** The texture size that every WebGPU device allows. A larger picture goes as bytes. */
const LARGEST_TEXTURE = 8192;
const MOST_PIXELS = 2 ** 27;

const DEPTHS = { rgba: 4, bgra: 4, rgbx: 4, bgrx: 4, rgb: 3, bgr: 3, grey: 1, nv12: 0, i420: 0 };

export function shapeOf({ width, height, format, stride }: Form): number[] {
  return DEPTHS[format]
    ? [height, stride, DEPTHS[format]]
    : [width * height + 2 * Math.ceil(width / 2) * Math.ceil(height / 2)];
}

function undecodable(cause: unknown): never {
  const message = `The image could not be decoded (${internal.messageOf(cause)}). Check that it is whole, and of a format that this platform reads.`;
  throw new WeftError("invalid-image", message, { cause });
}

function checkSize(width: number, height: number): void {
  if (width * height > MOST_PIXELS)
    throw new WeftError(
      "limit-exceeded",
      `The image is ${width}×${height}, past ${MOST_PIXELS} pixels. Shrink it first.`,
    );
}

function fromRaw({ data, width, height, format = "rgba" }: RawImage, isOwn: boolean): Pixels {
  internal.ensureArgument(
    Object.hasOwn(DEPTHS, format),
    `Unknown format "${format}". Use ${Object.keys(DEPTHS).join(", ")}.`,
  );
  checkSize(width, height);
  const form = { width, height, format, stride: width };
  const length = shapeOf(form).reduce((product, size) => product * size);
  if (data.length !== length || data.byteLength !== length || length === 0)
    throw new WeftError(
      "invalid-image",
      `${width}×${height} ${format} needs ${length} bytes, and some, not ${data.byteLength}. Check the size and the format.`,
    );
  return { form, data: new Uint8Array(data.buffer, data.byteOffset, length), isOwn };
}

async function decodeInNode(file: Blob): Promise<Pixels> {
  let sharp: typeof import("sharp").default;
  try {
    sharp = internal.builtin("node:module").createRequire(import.meta.url)("sharp");
  } catch (cause) {
    throw new WeftError("unsupported", "Decoding an image in Node needs sharp. Run: npm install sharp", { cause });
  }
  const image = sharp(await file.arrayBuffer(), { autoOrient: true, ignoreIcc: true, limitInputPixels: false });
  const { width, height } = await image.metadata().catch(undecodable);
  checkSize(width, height);
  const { data, info } = await image
    .toColourspace("srgb")
    .ensureAlpha()
    .raw()
    .toBuffer({ resolveWithObject: true })
    .catch(undecodable);
  return fromRaw({ data, width: info.width, height: info.height }, false);
}

/** A frame gives its bytes as they are, whereas a canvas would lose the colours under transparency. */
async function bytesOf(picture: ImageBitmap | VideoFrame): Promise<Pixels> {
  const frame = picture instanceof VideoFrame ? picture : new VideoFrame(picture, { timestamp: 0 });
  try {
    const own = frame.format?.toLowerCase() as Format;
    const options = DEPTHS[own] === 4 ? undefined : ({ format: "RGBA" } as const);
    const data = new Uint8Array(frame.allocationSize(options));
    await frame.copyTo(data, options);
    const { width, height } = frame.visibleRect as DOMRectReadOnly;
    const pixels = fromRaw({ data, width, height, format: options ? "rgba" : own }, true);
    const { rotation, flip } = frame as Pick<Form, "rotation" | "flip">;
    return { ...pixels, form: { ...pixels.form, rotation, flip } };
  } finally {
    frame.close();
    picture.close();
  }
}

export async function readPixels(
  source: ImageSource,
  backend: Backend,
  signal: AbortSignal | undefined,
): Promise<Pixels> {
  if (typeof source === "string" || source instanceof URL)
    return readPixels(await internal.readBlob(source, { signal }), backend, signal);
  if (ArrayBuffer.isView((source as RawImage)?.data)) return fromRaw(source as RawImage, false);
  internal.ensureArgument(
    internal.isNode ? source instanceof Blob : typeof source === "object" && source && !ArrayBuffer.isView(source),
    "An image is a picture, an element, a URL, a Blob, or { data, width, height } with typed data. Wrap a file's bytes in a Blob.",
  );
  if (internal.isNode) return decodeInNode(source as Blob);

  // Like Pillow, it leaves a colour profile unapplied.
  const options = { imageOrientation: "from-image", premultiplyAlpha: "none", colorSpaceConversion: "none" } as const;
  const copy = async () =>
    "displayWidth" in source ? source.clone() : createImageBitmap(source as ImageBitmapSource, options);
  const picture = await copy().catch(undecodable);
  const [width, height] =
    "displayWidth" in picture ? [picture.displayWidth, picture.displayHeight] : [picture.width, picture.height];
  if (width * height > MOST_PIXELS) picture.close();
  checkSize(width, height);
  if (backend === "webgpu" && Math.max(width, height) <= LARGEST_TEXTURE)
    return {
      form: { width, height, format: "rgba", stride: Math.ceil(width / ROW_ALIGNMENT) * ROW_ALIGNMENT },
      picture,
    };
  return bytesOf(picture).catch(undecodable);
}

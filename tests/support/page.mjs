// What tests use inside a page.

export * from "./cases.mjs";
export * from "./onnx.mjs";

export const reader = (folder) => async (file) => (await fetch(`${folder}/${file}`)).arrayBuffer();

/** The code and message that some work fails with, in a form that can leave the page. */
export async function failure(work) {
  try {
    await (typeof work === "function" ? work() : work);
    return "no failure";
  } catch (error) {
    return `${error.name === "WeftError" ? error.code : `foreign ${error.name}`}: ${error.message}`;
  }
}

import { load, tensor } from "./node_modules/weft-runtime/dist/index.mjs";

// Once in the service worker, and once more here.
const numbers = await chrome.runtime.sendMessage([0.5, 1, 1.5]);
const { y } = await (await load("model.onnx")).run({ x: tensor(numbers) });
document.querySelector("output").textContent = y.data.join(" ");

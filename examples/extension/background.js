// A service worker cannot start workers, so Weft runs in this thread.
import { load, tensor } from "./node_modules/weft-runtime/dist/index.mjs";

chrome.runtime.onMessage.addListener((numbers, _sender, respond) => {
  load("model.onnx")
    .then((model) => model.run({ x: tensor(numbers) }))
    .then(({ y }) => respond([...y.data]));
  return true;
});

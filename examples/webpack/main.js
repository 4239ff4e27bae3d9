import { load, tensor } from "weft-runtime";

const model = await load("/model.onnx");
const { y } = await model.run({ x: tensor([1, 2, 3]) });
document.querySelector("output").textContent = y.data.join(" ");

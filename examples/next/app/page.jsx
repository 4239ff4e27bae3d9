"use client";

import { useEffect, useState } from "react";
import { load, tensor } from "weft-runtime";

export default function Page() {
  const [result, setResult] = useState("");
  useEffect(() => {
    load("/model.onnx")
      .then((model) => model.run({ x: tensor([1, 2, 3]) }))
      .then(({ y }) => setResult(y.data.join(" ")));
  }, []);
  return <output>{result}</output>;
}

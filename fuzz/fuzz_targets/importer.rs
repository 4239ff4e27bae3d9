//! Any bytes give a graph or an error, from decoding through to the compiler's passes.

#![no_main]

use weft_onnx::{Decoder, Lowering, Specialisation, WeightSink};

/// Weights go to a device, so the importer must not hold them.
#[derive(Default)]
struct Discard(u32);

impl WeightSink for Discard {
    fn reserve(&mut self, _length: u64) -> weft_ir::Result<u32> {
        self.0 += 1;
        Ok(self.0 - 1)
    }

    fn write(&mut self, _handle: u32, _offset: u64, _bytes: &[u8]) -> weft_ir::Result<()> {
        Ok(())
    }
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let lowering =
        Decoder::decode(file, &mut Discard::default()).and_then(|model| model.lower(&Specialisation::default()));
    if let Ok(Lowering::Done(lowered)) = lowering {
        _ = weft_compiler::optimise(lowered.program.graph, &weft_wasm::Cpu::new(weft_wasm::Tier::Simd));
    }
});

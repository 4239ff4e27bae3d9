//! Chooses the next token from a language model's logits.

use crate::graph::{BOOL, FLOAT32, Graph, INT64, Text, UINT32, Value};
use crate::options::{Options, Result};
use wasm_bindgen::prelude::*;

/// Gives `token` from `logits`. `settings` are the temperature, top-p and the repetition penalty; `counter` is a seed
/// and a position. A penalised graph also takes `seen`, a flag for each token, and gives `seen_next`.
#[wasm_bindgen(js_name = samplerGraph)]
pub fn sampler_graph(options: JsValue) -> Result<Vec<u8>> {
    let (options, mut graph) = (Options(options), Graph::default());
    let vocabulary = options.count("vocabulary", None, 1e7)?;
    let logits = graph.input("logits", FLOAT32, Some(&[1, 1, vocabulary as i64]));
    let settings = graph.input("settings", FLOAT32, Some(&[3]));
    let counter = graph.input("counter", UINT32, Some(&[2]));
    let [temperature, share, penalty] = [0, 1, 2].map(|place| graph.slice(settings, 0, place, place + 1));
    let mut logits = graph.listed("Reshape", logits, &[-1]);
    let seen = options.flag("isPenalised", false).then(|| graph.input("seen", BOOL, Some(&[vocabulary as i64])));
    if let Some(seen) = seen {
        let is_negative = graph.arithmetic(logits, &[("Less", &[0.0])]);
        let [lower, higher] = ["Mul", "Div"].map(|operator| graph.apply(operator, &[logits, penalty]));
        let penalised = graph.apply("Where", &[is_negative, lower, higher]);
        logits = graph.apply("Where", &[seen, penalised, logits]);
    }

    let token = if options.flag("isGreedy", false) {
        graph.apply("ArgMax", &[logits])
    } else {
        let [best, tokens] =
            likeliest(&mut graph, logits, vocabulary, options.count("candidates", Some(vocabulary as f64), f64::MAX)?);
        let (tempered, dice) = (graph.apply("Div", &[best, temperature]), uniform(&mut graph, counter));
        let place = drawn(&mut graph, tempered, share, dice);
        graph.gather(tokens, 0, place)
    };
    let mut outputs = vec![("token", graph.listed("Reshape", token, &[1, 1]))];
    if let Some(seen) = seen {
        let [first, end, step] =
            [0, vocabulary as i64, 1].map(|int| graph.constant(INT64, &[], int.to_le_bytes().to_vec()));
        let all = graph.apply("Range", &[first, end, step]);
        let is_chosen = graph.apply("Equal", &[all, token]);
        outputs.push(("seen_next", graph.apply("Or", &[seen, is_chosen])));
    }
    Ok(graph.finish(&outputs))
}

/// A GPU ranks a few among many far sooner in two rounds, with the first in rows of this length.
const HEAT: usize = 1024;

fn likeliest(graph: &mut Graph, logits: Value, vocabulary: usize, count: usize) -> [Value; 2] {
    let rows = vocabulary.div_ceil(HEAT);
    if rows < 4 || count > HEAT / 4 {
        return graph.greatest(logits, count);
    }
    let margins = graph.ints(&[0, (rows * HEAT - vocabulary) as i64]);
    let nothing = graph.table(&[], &[f64::NEG_INFINITY]);
    let padded = graph.apply("Pad", &[logits, margins, nothing]);
    let heats = graph.listed("Reshape", padded, &[-1, HEAT as i64]);
    let [finalists, places] = graph.greatest(heats, count).map(|all| graph.listed("Reshape", all, &[-1]));
    let [best, ranks] = graph.greatest(finalists, count);
    let (row, place) = (graph.listed("Div", ranks, &[count as i64]), graph.gather(places, 0, ranks));
    let start = graph.listed("Mul", row, &[HEAT as i64]);
    [best, graph.apply("Add", &[start, place])]
}

/// A place among sorted logits. Only the first are drawn from, until their chances add up to `share`.
fn drawn(graph: &mut Graph, logits: Value, share: Value, dice: Value) -> Value {
    let (chances, axis) = (graph.apply("Softmax", &[logits]), graph.constant(INT64, &[], vec![0; 8]));
    let through = graph.apply("CumSum", &[chances, axis]);
    let before = graph.apply("Sub", &[through, chances]);
    let (is_kept, zero) = (graph.apply("Less", &[before, share]), graph.table(&[], &[0.0]));
    let kept = graph.apply("Where", &[is_kept, through, zero]);
    let total = graph.apply("ReduceMax", &[kept]);
    let mark = graph.apply("Mul", &[total, dice]);
    let is_reached = graph.apply("GreaterOrEqual", &[through, mark]);
    let reached = graph.cast(is_reached, FLOAT32);
    graph.apply("ArgMax", &[reached])
}

/// A number in 0..1 from two words, mixed by shifts and odd multipliers.
fn uniform(graph: &mut Graph, counter: Value) -> Value {
    let word = |graph: &mut Graph, word: u32| graph.constant(UINT32, &[], word.to_le_bytes().to_vec());
    let shifted = |graph: &mut Graph, x: Value, bits: u32| {
        let bits = word(graph, bits);
        graph.with("BitShift", &[x, bits], &[("direction", Text("RIGHT"))])
    };
    let mut state = word(graph, 0x9e37_79b9);
    for place in 0..2 {
        let part = graph.slice(counter, 0, place, place + 1);
        state = graph.apply("Add", &[state, part]);
        for multiplier in [0x85eb_ca6b, 0xc2b2_ae35, 1] {
            let (high, multiplier) = (shifted(graph, state, 15), word(graph, multiplier));
            let folded = graph.apply("BitwiseXor", &[state, high]);
            state = graph.apply("Mul", &[folded, multiplier]);
        }
    }
    let top = shifted(graph, state, 8);
    let top = graph.cast(top, FLOAT32);
    graph.arithmetic(top, &[("Div", &[f64::from(1 << 24)])])
}

//! Corners for which ONNX Runtime gives no expected values: refusals, random numbers, and what it does not run.

use weft_ir::{Code, Result, Tensor, evaluate::evaluate};
use weft_onnx::{Decoder, Lowering, Specialisation};
use weft_proto::Message;
use weft_proto::onnx::Attribute::{Float, Int, Ints};
use weft_proto::onnx::{self, attribute, dtype, graph, make_node, make_opset, make_tensor, model, node, port};

type Part = Message<'static>;

fn floats(name: &str, shape: &[i64], values: &[f32]) -> Part {
    make_tensor(name, dtype::FLOAT32, shape, onnx::float_bytes(values.iter().copied()))
}

fn ones(name: &str, shape: &[i64]) -> Part {
    floats(name, shape, &vec![1.0; shape.iter().product::<i64>() as usize])
}

fn graph_of(node: Part, inputs: &[&str], outputs: &[&str]) -> Part {
    let named = |name: &&str| Message::default().with(port::NAME, *name);
    Message::default()
        .with(graph::NODE, node)
        .with_all(graph::INPUT, inputs.iter().map(named))
        .with_all(graph::OUTPUT, outputs.iter().map(named))
}

fn looping(inputs: &[&str], body: Part) -> Part {
    let body = Message::default().with(attribute::NAME, "body").with(attribute::GRAPH, body);
    make_node("Loop", inputs, &["y"], &[]).with(node::ATTRIBUTE, body)
}

fn trips(count: i64) -> Part {
    make_tensor("trips", dtype::INT64, &[], onnx::int_bytes(&[count]))
}

/// The elements of a node's output "y", whose operands are all constants.
fn run(opset: i64, node: Part, constants: &[Part]) -> Result<Vec<f64>> {
    let graph = graph_of(node, &[], &["y"]).with_all(graph::INITIALISER, constants.to_vec());
    let file = Message::default().with(model::GRAPH, graph).with(model::OPSET, make_opset("", opset));
    let model = Decoder::decode(&file.to_bytes(), &mut Vec::new())?;
    let Lowering::Done(lowered) = model.lower(&Specialisation::default())? else {
        weft_ir::bail!(Internal, "a model without inputs needs none")
    };
    let entropy = lowered.is_random.then(|| Tensor::from_ints(weft_ir::DType::U32, &[], &[7]));
    Ok(evaluate(&lowered.program, &[], entropy.as_slice())?[0].floats())
}

#[test]
fn a_past_with_too_few_axes_is_refused() {
    let node = make_node("Attention", &["x", "x", "x", "", "past", "past"], &["y"], &[]);
    let error = run(23, node, &[ones("x", &[1, 1, 2, 2]), ones("past", &[2, 2])]).unwrap_err();
    assert_eq!(error.code(), Code::WrongShape);
}

#[test]
fn a_scalar_mask_applies_to_every_score() {
    for (flag, expected) in [(0, 0.0), (1, 1.0)] {
        let node = make_node("Attention", &["x", "x", "x", "mask"], &["y"], &[]);
        let mask = make_tensor("mask", dtype::BOOL, &[], vec![flag]);
        assert_eq!(run(23, node, &[ones("x", &[1, 1, 2, 2]), mask]), Ok(vec![expected; 4]));
    }
}

#[test]
fn causal_attention_between_unequal_sequences_is_refused() {
    let attributes = [("num_heads", Int(1)), ("unidirectional", Int(1))];
    let node = make_node("MultiHeadAttention", &["query", "key", "key"], &["y"], &attributes);
    let constants = [ones("query", &[1, 2, 4]), ones("key", &[1, 3, 4])];
    let error = run(21, node.with(node::DOMAIN, "com.microsoft"), &constants).unwrap_err();
    assert_eq!(error.code(), Code::Unsupported);
}

#[test]
fn old_slopes_run_along_the_channels() {
    let constants = [floats("x", &[1, 2, 2], &[-1.0; 4]), floats("slope", &[2], &[2.0, 3.0])];
    for (opset, expected) in [(6, [-2.0, -2.0, -3.0, -3.0]), (7, [-2.0, -3.0, -2.0, -3.0])] {
        assert_eq!(run(opset, make_node("PRelu", &["x", "slope"], &["y"], &[]), &constants), Ok(expected.to_vec()));
    }
}

#[test]
fn each_iteration_draws_other_numbers() {
    let attributes = [("shape", Ints(&[2])), ("seed", Float(5.0))];
    for attributes in [&attributes[..1], &attributes] {
        let body =
            graph_of(make_node("RandomUniform", &[], &["drawn"], attributes), &["round", "on"], &["on", "drawn"]);
        let mut drawn = run(21, looping(&["trips"], body), &[trips(4)]).unwrap();
        drawn.sort_by(f64::total_cmp);
        drawn.dedup();
        assert_eq!(drawn.len(), 8);
    }
}

#[test]
fn an_old_subgraph_may_list_its_weights_among_its_inputs() {
    let body =
        graph_of(make_node("Add", &["sum", "step"], &["next"], &[]), &["round", "on", "sum", "step"], &["on", "next"]);
    let node = looping(&["trips", "", "start"], body.with(graph::INITIALISER, floats("step", &[], &[2.0])));
    assert_eq!(run(8, node, &[trips(3), ones("start", &[])]), Ok(vec![7.0]));
}

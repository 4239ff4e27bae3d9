//! Each pass on a small graph: what stands before and after it, and that the reference evaluator finds the meaning
//! unchanged. The tests are in the order of the passes.

mod support;

use std::rc::Rc;
use support::{cpu, dense, noise, product, steps};
use weft_compiler::{Signature, Target, optimise_until, pass_names, updatable_base};
use weft_ir::evaluate::evaluate;
use weft_ir::{
    Builder, Combine, Conv, DType, Dim, Expr, Graph, Index, Loop, Node, Op, Phase, Program, Recurrence, Result, Value,
    axes,
};
use weft_wgsl::Gpu;

type Build = fn(&Value, &mut Builder) -> Result<Vec<Value>>;

/// The graph before the pass and after it.
fn around(pass: &str, target: &dyn Target, shape: &[usize], build: Build) -> Result<[Graph; 2]> {
    let mut graph = Builder::new();
    let x = graph.input(DType::F32, &shape.iter().map(|&size| size.into()).collect::<Vec<Dim>>())?;
    let outputs = build(&x, &mut graph)?;
    let program = graph.finish(outputs);
    let graphs = before_and_after(pass, target, &program.graph)?;

    let inputs = [noise(shape)];
    let expected = evaluate(&program, &[], &inputs)?;
    let actual = evaluate(&Program { graph: graphs[1].clone(), ..program }, &[], &inputs)?;
    for (actual, expected) in actual.iter().zip(&expected) {
        assert_eq!(actual.shape, expected.shape);
        assert!(actual.floats().iter().zip(expected.floats()).all(|(a, b)| (a - b).abs() < 1e-4), "{}", graphs[1]);
    }
    Ok(graphs)
}

fn before_and_after(pass: &str, target: &dyn Target, graph: &Graph) -> Result<[Graph; 2]> {
    let previous = pass_names().into_iter().take_while(|name| *name != pass).last().unwrap_or_default();
    Ok([optimise_until(graph.clone(), target, previous)?, optimise_until(graph.clone(), target, pass)?])
}

/// The steps before the pass and after it.
fn steps_around(pass: &str, target: &dyn Target, shape: &[usize], build: Build) -> Result<[String; 2]> {
    Ok(around(pass, target, shape, build)?.map(|graph| steps(&graph).join(" ")))
}

fn first<'a>(graph: &'a Graph, name: &str) -> &'a Node {
    let position = graph.nodes.iter().position(|node| node.op.name() == name);
    assert!(position.is_some(), "no {name} in\n{graph}");
    &graph.nodes[position.unwrap_or_default()]
}

fn convolve(x: &Value, weights: &[usize], groups: i64, graph: &mut Builder) -> Result<Value> {
    let conv = Conv {
        input: x.clone(),
        weights: graph.constant(noise(weights))?,
        quantised_input: None,
        quantised_weights: None,
        groups,
        strides: vec![1],
        dilations: vec![1],
        pads: vec![Dim::ZERO],
        transposed: false,
    };
    graph.conv(DType::F32, conv, &[&x.shape()[2] - weights[2] + 1])
}

/// A layer's two caches, each `[heads, length, 4]` and continued by one row.
fn two_caches() -> Result<Graph> {
    let mut graph = Builder::new();
    let length = graph.dim();
    let mut outputs = Vec::new();
    for _ in 0..2 {
        let past = graph.input(DType::F32, &[2.into(), length.clone(), 4.into()])?;
        let new = graph.input(DType::F32, &[2.into(), 4.into()])?;
        outputs.push(graph.generate(DType::F32, &[2.into(), &length + 1, 4.into()], |at| {
            at[1].less(&length).when(past.at(at), new.at(&[at[0].clone(), at[2].clone()]))
        })?);
    }
    Ok(graph.finish(outputs).graph)
}

#[test]
fn an_unknown_name_gets_the_list_and_no_name_is_there_twice() {
    let message = optimise_until(Graph::default(), &cpu(), "nothing").err().map(|error| error.to_string());
    assert!(message.is_some_and(|message| message.contains("fuse-epilogues")));
    let names = pass_names();
    assert!(names.iter().all(|name| names.iter().filter(|other| *other == name).count() == 1));
}

#[test]
fn find_caches() -> Result<()> {
    let [before, after] = before_and_after("find-caches", &cpu(), &two_caches()?)?;
    assert_eq!([before.appends.len(), after.appends.len()], [0, 2]);
    assert!(after.inputs[0].shape()[0].as_symbol().is_some(), "the growing axis comes first");
    Ok(())
}

/// A plain RNN, given its inputs' share as `[steps, units]`.
fn recurrent(x: &Value, graph: &mut Builder) -> Result<Vec<Value>> {
    let units = x.shape()[1].clone();
    let shape = [x.shape()[0].clone(), Dim::ONE, Dim::ONE, Dim::ONE, units.clone()];
    let at = axes(0, &[&shape[..], &[units.clone(), units.clone()]].concat());
    let weights = graph.constant(noise(&[units.as_constant().unwrap_or(0) as usize; 2]))?;
    let next = (Expr::variable(1, DType::F32.compute()) + x.at(&[at[0].clone(), at[4].clone()])).tanh();
    let phases = vec![Phase { source: 0, gates: 1, weights: weights.at(&at[5..]), next: vec![next] }];
    let op = Recurrence { units, initial: vec![0.5f32.into()], phases, counter: graph.symbol(false) };
    Ok(vec![graph.push(DType::F32, &shape, Op::Recurrence(op))?])
}

/// Four times, adds what `term` makes of the iteration to the first row of `x`.
fn summing_loop(
    x: &Value,
    graph: &mut Builder,
    term: fn(&Value, &Index, &mut Builder) -> Result<Value>,
) -> Result<Vec<Value>> {
    let shape = vec![Dim::ONE, x.shape()[1].clone()];
    let initial = vec![graph.generate(DType::F32, &shape, |at| x.at(at))?];
    let iteration = graph.symbol(false);
    graph.begin_graph();
    let sum = graph.input(DType::F32, &shape)?;
    let term = term(x, &Index::symbol(iteration), graph)?;
    let sum = graph.generate(DType::F32, &shape, |at| sum.at(at) + term.at(at))?;
    let body = Rc::new(graph.end_graph(vec![sum]));
    graph.control(
        Op::Loop(Loop { trips: 4.into(), iteration, proceed: Dim::ONE, initial, body }),
        &[(DType::F32, shape)],
    )
}

/// Whether there is a matmul before the loop, and whether there is one in it.
fn places_of_products(graph: Graph) -> [bool; 2] {
    [&graph, &first(&graph, "loop").op.subgraphs()[0]].map(|graph| steps(graph).contains(&"matmul"))
}

#[test]
fn lower_recurrences() -> Result<()> {
    assert_eq!(steps_around("lower-recurrences", &Gpu::default(), &[3, 6], recurrent)?, ["recurrence", "recurrence"]);
    let mut cramped = Gpu::default();
    cramped.hardware.workgroup_memory = 16;
    let [_, after] = steps_around("lower-recurrences", &cramped, &[3, 6], recurrent)?;
    assert!(after.starts_with("loop"), "{after}");
    Ok(())
}

#[test]
fn hoist_invariants() -> Result<()> {
    let graphs = around("hoist-invariants", &cpu(), &[4, 6], |x, graph| {
        summing_loop(x, graph, |x, _, graph| dense(x, 6, graph))
    })?;
    assert_eq!(graphs.map(places_of_products), [[false, true], [true, false]]);
    Ok(())
}

#[test]
fn hoist_invariants_multiplies_all_slices_at_once() -> Result<()> {
    let graphs = around("hoist-invariants", &cpu(), &[4, 6], |x, graph| {
        summing_loop(x, graph, |x, step, graph| {
            let row = graph.generate(DType::F32, &[1.into(), 6.into()], |at| x.at(&[step.clone(), at[1].clone()]))?;
            dense(&row, 6, graph)
        })
    })?;
    assert_eq!(graphs.map(places_of_products), [[false, true], [true, false]]);
    Ok(())
}

#[test]
fn lower_convolutions() -> Result<()> {
    let build: Build = |x, graph| Ok(vec![convolve(x, &[24, 20, 2], 1, graph)?]);
    assert_eq!(steps_around("lower-convolutions", &Gpu::default(), &[1, 20, 9], build)?, ["conv", "matmul map"]);
    Ok(())
}

#[test]
fn fold_views() -> Result<()> {
    let build: Build = |x, graph| {
        let turned = graph.transpose(x, &[1, 0])?;
        Ok(vec![dense(&turned, 9, graph)?])
    };
    assert_eq!(steps_around("fold-views", &cpu(), &[5, 7], build)?, ["map matmul", "matmul"]);
    Ok(())
}

#[test]
fn fuse_elementwise() -> Result<()> {
    let build: Build = |x, graph| {
        let squashed = graph.map(x, |x| x.tanh())?;
        Ok(vec![graph.map(&squashed, |x| x * 2.0)?])
    };
    assert_eq!(steps_around("fuse-elementwise", &cpu(), &[5, 7], build)?, ["map map", "map"]);
    Ok(())
}

fn two_layers(x: &Value, graph: &mut Builder) -> Result<Vec<Value>> {
    let sums = dense(x, 9, graph)?;
    let hidden = graph.map(&sums, |sum| sum.tanh())?;
    Ok(vec![dense(&hidden, 6, graph)?])
}

#[test]
fn fuse_epilogues() -> Result<()> {
    assert_eq!(steps_around("fuse-epilogues", &cpu(), &[5, 7], two_layers)?, ["matmul map matmul", "matmul matmul"]);
    Ok(())
}

#[test]
fn fold_epilogue_views() -> Result<()> {
    let graphs = around("fold-epilogue-views", &cpu(), &[5, 7], two_layers)?;
    assert_eq!(graphs.map(|graph| graph.nodes.iter().filter(|node| node.op.name() == "map").count()), [1, 0]);
    Ok(())
}

#[test]
fn narrow_products() -> Result<()> {
    let graphs = around("narrow-products", &cpu(), &[5, 7], |x, graph| {
        let all = dense(x, 9, graph)?;
        Ok(vec![graph.generate(DType::F32, &[1.into(), 9.into()], |at| all.at(&[4.into(), at[1].clone()]))?])
    })?;
    assert_eq!(graphs.map(|graph| first(&graph, "matmul").value.static_shape()), [Some(vec![5, 9]), Some(vec![1, 9])]);
    Ok(())
}

#[test]
fn fuse_into_readers() -> Result<()> {
    let build: Build = |x, graph| Ok(vec![graph.softmax(x, &[1])?]);
    assert_eq!(steps_around("fuse-into-readers", &cpu(), &[5, 7], build)?, ["reduce reduce map", "normalise"]);
    Ok(())
}

#[test]
fn fuse_attention() -> Result<()> {
    let build: Build = |x, graph| {
        let keys = graph.transpose(x, &[1, 0])?;
        let scores = product(x, &keys, graph)?;
        Ok(vec![product(&graph.softmax(&scores, &[1])?, x, graph)?])
    };
    assert_eq!(steps_around("fuse-attention", &cpu(), &[6, 8], build)?, ["matmul normalise matmul", "attention"]);
    Ok(())
}

fn gated(x: &Value, graph: &mut Builder) -> Result<Vec<Value>> {
    let gate = dense(x, 8, graph)?;
    let up = dense(x, 12, graph)?;
    let turned = graph.transpose(&gate, &[1, 0])?;
    Ok(vec![product(&turned, &up, graph)?])
}

#[test]
fn merge_siblings() -> Result<()> {
    let steps = steps_around("merge-siblings", &Gpu::default(), &[5, 7], gated)?;
    assert_eq!(steps, ["matmul matmul matmul", "matmul map map matmul"]);
    Ok(())
}

#[test]
fn merge_siblings_of_a_gated_unit() -> Result<()> {
    let steps = steps_around("merge-siblings", &Gpu::default(), &[5, 7], |x, graph| {
        let gate = dense(x, 8, graph)?;
        let opened = graph.map(&gate, |gate| &gate * gate.sigmoid())?;
        let weights = graph.constant(noise(&[8, 7]))?;
        let up = product(x, &graph.transpose(&weights, &[1, 0])?, graph)?;
        let mixed = graph.zip(DType::F32, &[&opened, &up], |parts| &parts[0] * &parts[1])?;
        Ok(vec![dense(&mixed, 3, graph)?])
    })?;
    assert_eq!(steps, ["matmul matmul matmul", "matmul matmul"]);
    Ok(())
}

#[test]
fn fuse_norms() -> Result<()> {
    let whole: Build = |x, graph| Ok(vec![dense(&graph.softmax(x, &[1])?, 9, graph)?]);
    assert_eq!(steps_around("fuse-norms", &Gpu::default(), &[2, 7], whole)?, ["normalise matmul", "matmul"]);
    assert_eq!(steps_around("fuse-norms", &Gpu::default(), &[5, 7], whole)?[1], "normalise matmul");

    let scaled: Build = |x, graph| {
        let sizes = graph.reduce(DType::F32, &x.shape()[..1], &x.shape()[1..], Combine::Sum, |row, step| {
            x.at(&[row[0].clone(), step[0].clone()]).abs()
        })?;
        let scaled = graph.generate(DType::F32, x.shape(), |at| x.at(at) * sizes.at(&at[..1]))?;
        Ok(vec![dense(&scaled, 9, graph)?])
    };
    assert_eq!(steps_around("fuse-norms", &Gpu::default(), &[2, 7], scaled)?, ["reduce matmul", "matmul"]);
    Ok(())
}

#[test]
fn fold_sibling_views() -> Result<()> {
    let steps = steps_around("fold-sibling-views", &Gpu::default(), &[5, 7], gated)?;
    assert_eq!(steps, ["matmul map map matmul", "matmul matmul"]);
    Ok(())
}

#[test]
fn align_constants() -> Result<()> {
    let graphs = around("align-constants", &cpu(), &[5, 8], |x, graph| {
        let filters = graph.constant(noise(&[8, 5]))?;
        Ok(vec![graph.reduce(DType::F32, &[8.into()], &[5.into()], Combine::Sum, |at, tap| {
            x.at(&[tap[0].clone(), at[0].clone()]) * filters.at(&[at[0].clone(), tap[0].clone()])
        })?])
    })?;
    let filters = graphs.map(|graph| first(&graph, "reduce").op.operands()[1].static_shape());
    assert_eq!(filters, [Some(vec![8, 5]), Some(vec![5, 8])]);
    Ok(())
}

#[test]
fn stage_updates() -> Result<()> {
    let graphs = around("stage-updates", &cpu(), &[70], |x, graph| {
        Ok(vec![graph.scatter(x, &[3.into()], None, |at| (true.into(), vec![&at[0] + 1], x.at(at)))?])
    })?;
    assert_eq!(graphs.map(|graph| updatable_base(first(&graph, "scatter")).is_some()), [false, true]);
    Ok(())
}

#[test]
fn columns_last() -> Result<()> {
    let graphs = around("columns-last", &cpu(), &[5, 7], |x, graph| {
        let weights = graph.constant(noise(&[7, 3, 8]))?;
        Ok(vec![graph.matmul(DType::F32, &[5.into(), 3.into(), 8.into()], &[7.into()], |at, step| {
            [x.at(&[at[0].clone(), step[0].clone()]), weights.at(&[step[0].clone(), at[1].clone(), at[2].clone()])]
        })?])
    })?;
    let shapes = graphs.map(|graph| first(&graph, "matmul").value.static_shape());
    assert_eq!(shapes, [Some(vec![5, 3, 8]), Some(vec![5, 24])]);
    Ok(())
}

#[test]
fn flush_subnormals() -> Result<()> {
    let graphs = around("flush-subnormals", &cpu(), &[5, 40], |x, graph| {
        let hidden = dense(x, 32, graph)?;
        Ok(vec![dense(&hidden, 8, graph)?])
    })?;
    // Both sets of weights and the hidden tensor, but not the output.
    assert_eq!(graphs.map(|graph| graph.to_string().matches("Select(Less(Abs").count()), [0, 3]);
    Ok(())
}

#[test]
fn pack_operands() -> Result<()> {
    let graphs = around("pack-operands", &cpu(), &[5, 40], |x, graph| Ok(vec![dense(x, 32, graph)?]))?;
    let reads_the_file = |graph: &Graph| first(graph, "matmul").op.operands().contains(&first(graph, "constant").value);
    assert_eq!(graphs.each_ref().map(reads_the_file), [true, false]);
    assert_eq!(steps(&graphs[1]), ["matmul"], "packing happens at load");
    Ok(())
}

#[test]
fn pack_recurrences() -> Result<()> {
    let graphs = around("pack-recurrences", &cpu(), &[3, 6], recurrent)?;
    let weights = graphs.map(|graph| first(&graph, "recurrence").op.operands()[0].static_shape());
    assert_eq!(weights, [Some(vec![6, 6]), Some(vec![1, 4, 6, 8])]);
    Ok(())
}

#[test]
fn limit_operands() -> Result<()> {
    let gpu = Gpu::default();
    let graphs = around("limit-operands", &gpu, &[70], |x, graph| {
        let terms = (70..90).map(|length| graph.constant(noise(&[length]))).collect::<Result<Vec<_>>>()?;
        Ok(vec![
            graph.generate(DType::F32, x.shape(), |at| terms.iter().fold(x.at(at), |sum, term| sum + term.at(at)))?,
        ])
    })?;
    let fits = |graph: Graph| graph.nodes.iter().all(|node| node.op.operands().len() <= gpu.dialect().most_operands);
    assert_eq!(graphs.map(fits), [false, true]);
    Ok(())
}

#[test]
fn share_repeats() -> Result<()> {
    let graphs = around("share-repeats", &cpu(), &[5, 32], |x, graph| {
        let weights = graph.constant(noise(&[32, 32]))?;
        let hidden = product(x, &weights, graph)?;
        Ok(vec![product(&hidden, &weights, graph)?])
    })?;
    let packings = |graph: Graph| {
        let weights = first(&graph, "constant").value.clone();
        graph.nodes.iter().filter(|node| node.op.operands().contains(&weights)).count()
    };
    assert_eq!(graphs.map(packings), [2, 1]);
    Ok(())
}

#[test]
fn narrow_activations() -> Result<()> {
    let mut graph = Builder::new();
    let x = graph.input(DType::F16, &[9.into(), 8.into()])?;
    let mut layers = vec![x];
    for handle in 0..3 {
        let weights = graph.parked(DType::F16, &[8.into(), 8.into()], handle)?;
        let sums = product(&layers[handle as usize], &weights, &mut graph)?;
        layers.push(graph.generate(DType::F16, sums.shape(), |at| sums.at(at).tanh())?);
    }
    let residual = graph.generate(DType::F32, layers[3].shape(), |at| layers[3].at(at) + layers[2].at(at))?;
    let graph = graph.finish(vec![residual]).graph;

    let stored_types = |has_half_arithmetic| -> Result<Vec<DType>> {
        let mut gpu = Gpu::default();
        gpu.hardware.has_half_arithmetic = has_half_arithmetic;
        let [_, after] = before_and_after("narrow-activations", &gpu, &graph)?;
        Ok(after.nodes.iter().filter(|node| node.op.name() == "matmul").map(|node| node.value.dtype()).collect())
    };
    assert_eq!(stored_types(true)?, [DType::F16, DType::F32, DType::F32], "the residual sum reads the second");
    assert_eq!(stored_types(false)?, [DType::F32; 3]);
    Ok(())
}

#[test]
fn batch_readbacks() -> Result<()> {
    let [before, after] = steps_around("batch-readbacks", &cpu(), &[9], |x, graph| {
        let mut places = |sign: f32| graph.compact(&9.into(), &|at| (x.at(std::slice::from_ref(at)) * sign).less(0));
        Ok(vec![places(1.0)?, places(-1.0)?])
    })?;
    assert!(!before.contains("read_size read_size") && after.contains("read_size read_size"), "{before}\n{after}");
    Ok(())
}

#[test]
fn merge_stores_of_one_operand() -> Result<()> {
    let graphs = around("merge-stores", &cpu(), &[5, 7], |x, graph| {
        Ok(vec![graph.map(x, |x| x.tanh())?, graph.map(x, |x| x.exp())?])
    })?;
    assert_eq!(
        graphs.map(|graph| graph.nodes.iter().map(|node| node.results().len()).collect::<Vec<_>>()),
        [vec![1, 1], vec![2]]
    );
    Ok(())
}

#[test]
fn merge_stores_leaves_a_map_before_its_reader() -> Result<()> {
    let steps = steps_around("merge-stores", &cpu(), &[5, 7], |x, graph| {
        let squashed = graph.map(x, |x| x.tanh())?;
        let mirrored = |at: &[Index]| squashed.at(&[Index::from(4) - &at[0], at[1].clone()]) * x.at(at);
        Ok(vec![graph.generate(DType::F32, x.shape(), mirrored)?, squashed.clone()])
    })?;
    assert_eq!(steps, ["map map", "map map"]);
    Ok(())
}

#[test]
fn merge_stores_appends_both_caches_in_one_kernel() -> Result<()> {
    for target in [&cpu() as &dyn Target, &Gpu::default()] {
        let [before, after] = before_and_after("merge-stores", target, &two_caches()?)?;
        assert_eq!([steps(&before), steps(&after)], [vec!["append", "append"], vec!["append"]]);
        let both = Signature::of(first(&after, "append")).node;
        assert!(matches!(&both.op, Op::Several(members) if members.len() == 2));
        let kernels = target.kernels(&both, 0)?;
        let written = kernels.iter().map(|kernel| kernel.buffers.iter().filter(|buffer| buffer.written).count());
        assert_eq!(written.collect::<Vec<_>>(), [2]);
    }
    Ok(())
}

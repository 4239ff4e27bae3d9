//! RNN, GRU and LSTM. The inputs of all steps are multiplied at once, and a loop does the rest.

use super::activations::Activation;
use super::loops::repeat;
use super::prelude::*;
use super::slices::joined;

const OPERANDS: &[super::table::Operand] = &[Float, Float, Float, Float, AnyInteger, Float];

pub const OPERATORS: &[Operator] = &[
    Operator::several("RNN", OPERANDS, |node, graph| recurrent(node, &PLAIN, [node.input(1)?, node.input(2)?], graph)),
    Operator::several("GRU", OPERANDS, |node, graph| recurrent(node, &GRU, [node.input(1)?, node.input(2)?], graph)),
    Operator::several("LSTM", OPERANDS, |node, graph| recurrent(node, &LSTM, [node.input(1)?, node.input(2)?], graph)),
];

/// The positions of the optional operands.
const BIAS: usize = 3;
const LENGTHS: usize = 4;
const INITIAL_STATE: usize = 5;
const PEEPHOLES: usize = 7;

pub struct Cell {
    gates: usize,
    states: usize,
    activations: &'static [&'static str],
    step: fn(&Step, &[Value], &mut Builder) -> Result<Vec<Value>>,
}

const PLAIN: Cell = Cell { gates: 1, states: 1, activations: &["Tanh"], step: plain_step };
const GRU: Cell = Cell { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: gru_step };
pub const LSTM: Cell = Cell { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: lstm_step };

/// One time step of one direction. Positions are `[batch, unit]`.
struct Step<'a> {
    node: &'a Node<'a>,
    direction: usize,
    hidden: &'a Dim,
    recurrence: &'a Value,
    activations: &'a [Activation],
    clip: f32,
    /// The input's share of a column of the gates, with its bias, for a batch.
    input: &'a dyn Fn(&Index, &Index) -> Expr,
}

impl Step<'_> {
    /// `state` times the recurrent weights of `count` gates from `first` on, with their bias.
    fn recur(&self, state: &Value, first: usize, count: usize, graph: &mut Builder) -> Result<Value> {
        let (shape, start) = (list![state.shape()[0], self.hidden * count], self.hidden * first);
        let sums = graph.matmul(state.dtype(), &shape, &list![self.hidden], |at, step| {
            [state.at(&list![at[0], step[0]]), self.recurrence.at(&list![self.direction, &start + &at[1], step[0]])]
        })?;
        let bias = |column: &Index| list![self.direction, &self.recurrence.shape()[1] + &start + column];
        graph.generate(state.dtype(), &shape, |at| {
            sums.at(at) + element_or(self.node.optional(BIAS), &bias(&at[1]), 0.0)
        })
    }

    fn sum(&self, recurred: &Value, gate: usize, at: &[Index]) -> Expr {
        let column = self.hidden * gate + &at[1];
        (self.input)(&at[0], &column) + recurred.at(&list![at[0], column])
    }

    fn activate(&self, number: usize, x: Expr) -> Expr {
        self.activations[number].apply(&x.clamp(-self.clip, self.clip))
    }
}

fn plain_step(step: &Step, state: &[Value], graph: &mut Builder) -> Result<Vec<Value>> {
    let recurred = step.recur(&state[0], 0, 1, graph)?;
    Ok(vec![graph.generate(state[0].dtype(), state[0].shape(), |at| step.activate(0, step.sum(&recurred, 0, at)))?])
}

fn gru_step(step: &Step, state: &[Value], graph: &mut Builder) -> Result<Vec<Value>> {
    let (old, resets_last) = (&state[0], step.node.flag_or("linear_before_reset", false)?);
    let recurred = step.recur(old, 0, if resets_last { 3 } else { 2 }, graph)?;
    let gate = |number: usize, at: &[Index]| step.activate(0, step.sum(&recurred, number, at));
    let recalled = if resets_last {
        graph.generate(old.dtype(), old.shape(), |at| {
            gate(1, at) * recurred.at(&list![at[0], step.hidden * 2 + &at[1]])
        })?
    } else {
        let reset = graph.generate(old.dtype(), old.shape(), |at| gate(1, at) * old.at(at))?;
        step.recur(&reset, 2, 1, graph)?
    };
    Ok(vec![graph.generate(old.dtype(), old.shape(), |at| {
        let candidate = step.activate(1, (step.input)(&at[0], &(step.hidden * 2 + &at[1])) + recalled.at(at));
        (-gate(0, at) + 1.0) * candidate + gate(0, at) * old.at(at)
    })?])
}

fn lstm_step(step: &Step, state: &[Value], graph: &mut Builder) -> Result<Vec<Value>> {
    let recurred = step.recur(&state[0], 0, 4, graph)?;
    let old = &state[1];
    let is_coupled = step.node.flag_or("input_forget", false)?;
    let gate = |number: usize, cell: &Value, at: &[Index]| {
        let peephole =
            step.node.optional(PEEPHOLES).map(|all| all.at(&list![step.direction, step.hidden * number + &at[1]]));
        step.activate(
            0,
            peephole.iter().fold(step.sum(&recurred, number, at), |sum, weight| sum + weight * cell.at(at)),
        )
    };
    let cell = graph.generate(old.dtype(), old.shape(), |at| {
        let forget = if is_coupled { -gate(0, old, at) + 1.0 } else { gate(2, old, at) };
        forget * old.at(at) + gate(0, old, at) * step.activate(1, step.sum(&recurred, 3, at))
    })?;
    let hidden =
        graph.generate(old.dtype(), old.shape(), |at| gate(1, &cell, at) * step.activations[2].apply(&cell.at(at)))?;
    Ok(vec![hidden, cell])
}

fn activations(node: &Node, cell: &Cell, directions: usize) -> Result<Vec<Activation>> {
    let count = cell.activations.len() * directions;
    let named = node.strings("activations")?.unwrap_or_default();
    ensure!(named.is_empty() || named.len() >= count, InvalidModel, "it needs {count} activations");
    let mut parameters =
        [node.floats("activation_alpha")?, node.floats("activation_beta")?].map(|all| all.unwrap_or_default().iter());
    let name = |number: usize| named.get(number).map_or(cell.activations[number % cell.activations.len()], |name| name);
    let mut next = |kind: usize, default: f32| Ok(parameters[kind].next().copied().unwrap_or(default));
    (0..count).map(|number| Activation::named(name(number), &mut next)).collect()
}

/// Swaps the first two axes if the node puts the batch first.
fn swapped(node: &Node, x: &Value, graph: &mut Builder) -> Result<Value> {
    graph.transpose(x, if node.flag_or("layout", false)? { &[1, 0, 2] } else { &[0, 1, 2] })
}

pub fn recurrent(node: &Node, cell: &Cell, weights: [&Value; 2], graph: &mut Builder) -> Result<Vec<Value>> {
    let way = node.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let layer = Layer::new(node, cell, weights, 1 + usize::from(way == "bidirectional"), graph)?;
    let mut passes = Vec::new();
    for (direction, activations) in
        activations(node, cell, layer.directions)?.chunks(cell.activations.len()).enumerate()
    {
        passes.push(layer.pass(direction, way == "reverse" || direction == 1, activations, graph)?);
    }
    let output = |number: usize| passes.iter().map(|pass| &pass[number]).collect::<Vec<_>>();
    let mut outputs = vec![joined(&output(0), 1, graph)?];
    if node.flag_or("layout", false)? {
        outputs[0] = graph.transpose(&outputs[0], &[2, 0, 1, 3])?;
    }
    for number in 1..=cell.states {
        outputs.push(swapped(node, &joined(&output(number), 0, graph)?, graph)?);
    }
    Ok(outputs)
}

/// A node's operands, with their shapes checked.
struct Layer<'a> {
    node: &'a Node<'a>,
    cell: &'a Cell,
    directions: usize,
    /// `[time, batch, inputs]`
    x: Value,
    weights: Value,
    recurrence: Value,
    length_fault: u32,
}

impl<'a> Layer<'a> {
    fn new(
        node: &'a Node,
        cell: &'a Cell,
        [weights, recurrence]: [&Value; 2],
        directions: usize,
        graph: &mut Builder,
    ) -> Result<Self> {
        let x = swapped(node, node.ranked(0, 3..=3)?, graph)?;
        ensure!(weights.rank() == 3 && recurrence.rank() == 3, WrongShape, "its weights need 3 axes");
        let hidden = &recurrence.shape()[2];
        let columns = hidden * cell.gates;
        let weights = graph.broadcast_to(weights, &list![directions, columns, x.shape()[2]])?;
        let recurrence = graph.broadcast_to(recurrence, &list![directions, columns, hidden])?;
        node.optional_shaped(BIAS, &list![directions, &columns * 2], graph)?;
        node.optional_shaped(LENGTHS, &x.shape()[1..2], graph)?;
        node.optional_shaped(PEEPHOLES, &list![directions, hidden * 3], graph)?;
        let length_fault = graph.fault("a sequence's length exceeds the time axis");
        Ok(Layer { node, cell, directions, x, weights, recurrence, length_fault })
    }

    fn length_of(&self, batch: &Index) -> Index {
        let longest = &self.x.shape()[0];
        let listed = |lengths: &Value| lengths.at(&list![batch]).checked(&(longest + 1), self.length_fault);
        self.node.optional(LENGTHS).map_or(longest.clone(), listed)
    }

    fn initial_state(&self, direction: usize, graph: &mut Builder) -> Result<Vec<Value>> {
        let (shape, mut state) = (list![self.x.shape()[1], self.recurrence.shape()[2]], Vec::new());
        for position in INITIAL_STATE..INITIAL_STATE + self.cell.states {
            let given = self.node.optional(position).map(|given| {
                let given = swapped(self.node, given, graph)?;
                graph.broadcast_to(&given, &list![self.directions, ..shape])
            });
            let given = given.transpose()?;
            let element = |at: &[Index]| element_or(given.as_ref(), &list![direction, ..at], 0.0);
            state.push(graph.generate(self.x.dtype().widened(), &shape, element)?);
        }
        Ok(state)
    }

    /// One direction's share of each output: the hidden state of every step, then the last state.
    fn pass(
        &self,
        direction: usize,
        is_reversed: bool,
        activations: &[Activation],
        graph: &mut Builder,
    ) -> Result<Vec<Value>> {
        let Layer { node, cell, x, weights, recurrence, .. } = self;
        let [length, batch, inputs] = [0, 1, 2].map(|axis| &x.shape()[axis]);
        let (hidden, wide) = (&recurrence.shape()[2], x.dtype().widened());
        let (clip, has_lengths) = (node.float_or("clip", f32::INFINITY)?, node.optional(LENGTHS).is_some());
        let time = |count: &Index, batch: &Index| {
            if is_reversed { (self.length_of(batch) - 1 - count).max(0) } else { count.clone() }
        };
        let projected = graph.matmul(wide, &list![length, batch, weights.shape()[1]], &list![inputs], |at, step| {
            [x.at(&list![at[0], at[1], step[0]]), weights.at(&list![direction, at[2], step[0]])]
        })?;

        let initial = self.initial_state(direction, graph)?;
        let results = repeat(graph, length, &initial, &mut |graph, count, state| {
            let input = &|batch: &Index, column: &Index| {
                let bias = element_or(node.optional(BIAS), &list![direction, column], 0.0);
                projected.at(&list![time(count, batch), batch, column]) + bias
            };
            let step = Step { node, direction, hidden, recurrence, activations, clip, input };
            let mut next = (cell.step)(&step, state, graph)?;
            for (new, old) in next.iter_mut().zip(state).filter(|_| has_lengths) {
                let until_its_end = |at: &[Index]| count.less(self.length_of(&at[0])).select(new.at(at), old.at(at));
                *new = graph.generate(wide, old.shape(), until_its_end)?;
            }
            next.extend(node.has_output(0).then(|| next[0].clone()));
            Ok((next, Dim::ONE))
        })?;

        let mut outputs = vec![graph.generate(x.dtype(), &list![length, 1, batch, hidden], |at| {
            let element = element_or(results.get(cell.states), &list![time(&at[0], &at[2]), at[2], at[3]], 0.0);
            at[0].less(self.length_of(&at[2])).select(element, 0)
        })?];
        for last in &results[..cell.states] {
            // As in ONNX Runtime, a sequence whose given length is 0 ends in zeros, not in its initial state.
            let element = |at: &[Index]| (self.length_of(&at[1]).equal(0) & has_lengths).select(0, last.at(&at[1..]));
            outputs.push(graph.generate(x.dtype(), &list![1, batch, hidden], element)?);
        }
        Ok(outputs)
    }
}

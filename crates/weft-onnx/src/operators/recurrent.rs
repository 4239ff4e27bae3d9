//! RNN, GRU and LSTM. The inputs of all steps are multiplied at once, and a loop does the rest.

use super::activations::Activation;
use super::prelude::*;
use super::slices::joined;

const OPERANDS: &[super::table::Operand] = &[Float, Float, Float, Float, AnyInteger, Float];

pub const OPERATORS: &[Operator] = &[
    Operator::several("RNN", OPERANDS, |node, graph| recurrent(node, &PLAIN, [node.input(1)?, node.input(2)?], graph)),
    Operator::several("GRU", OPERANDS, |node, graph| recurrent(node, &GRU, [node.input(1)?, node.input(2)?], graph)),
    Operator::several("LSTM", OPERANDS, |node, graph| recurrent(node, &LSTM, [node.input(1)?, node.input(2)?], graph)),
];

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
        graph.generate(state.dtype(), &shape, |at| sums.at(at) + element_or(self.node.optional(3), &bias(&at[1]), 0.0))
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
    let (recurred, old, is_coupled) =
        (step.recur(&state[0], 0, 4, graph)?, &state[1], step.node.flag_or("input_forget", false)?);
    let gate = |number: usize, cell: &Value, at: &[Index]| {
        let peephole = step.node.optional(7).map(|all| all.at(&list![step.direction, step.hidden * number + &at[1]]));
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
    let (count, named) = (cell.activations.len() * directions, node.strings("activations")?.unwrap_or_default());
    ensure!(named.is_empty() || named.len() >= count, InvalidModel, "it needs {count} activations");
    let mut parameters =
        [node.floats("activation_alpha")?, node.floats("activation_beta")?].map(|all| all.unwrap_or_default().iter());
    let name = |number: usize| named.get(number).map_or(cell.activations[number % cell.activations.len()], |name| name);
    let mut next = |kind: usize, default: f32| Ok(parameters[kind].next().copied().unwrap_or(default));
    (0..count).map(|number| Activation::named(name(number), &mut next)).collect()
}

pub fn recurrent(
    node: &Node,
    cell: &Cell,
    [weights, recurrence]: [&Value; 2],
    graph: &mut Builder,
) -> Result<Vec<Value>> {
    let is_batch_first = node.flag_or("layout", false)?;
    let swapped =
        |x: &Value, graph: &mut Builder| graph.transpose(x, if is_batch_first { &[1, 0, 2] } else { &[0, 1, 2] });
    let (x, way) =
        (swapped(node.ranked(0, 3..=3)?, graph)?, node.choice("direction", &["forward", "reverse", "bidirectional"])?);
    ensure!(weights.rank() == 3 && recurrence.rank() == 3, WrongShape, "its weights need 3 axes");
    let ([length, batch, inputs], hidden) = ([0, 1, 2].map(|axis| &x.shape()[axis]), &recurrence.shape()[2]);
    let (directions, columns, wide) =
        (1 + usize::from(way == "bidirectional"), hidden * cell.gates, x.dtype().widened());
    let weights = graph.broadcast_to(weights, &list![directions, columns, inputs])?;
    let recurrence = &graph.broadcast_to(recurrence, &list![directions, columns, hidden])?;
    let bias = node.optional_shaped(3, &list![directions, &columns * 2], graph)?;
    let lengths = node.optional_shaped(4, &list![batch], graph)?;
    node.optional_shaped(7, &list![directions, hidden * 3], graph)?;
    let (activations, clip) = (activations(node, cell, directions)?, node.float_or("clip", f32::INFINITY)?);
    let fault = graph.fault("a sequence's length exceeds the time axis");
    let length_of =
        |batch: &Index| lengths.map_or(length.clone(), |all| all.at(&list![batch]).checked(&(length + 1), fault));

    let mut outputs = vec![Vec::new(); 1 + cell.states];
    for (direction, activations) in activations.chunks(cell.activations.len()).enumerate() {
        let is_reversed = way == "reverse" || direction == 1;
        let time = |count: &Index, batch: &Index| {
            if is_reversed { (length_of(batch) - 1 - count).max(0) } else { count.clone() }
        };
        let projected = graph.matmul(wide, &list![length, batch, columns], &list![inputs], |at, step| {
            [x.at(&list![at[0], at[1], step[0]]), weights.at(&list![direction, at[2], step[0]])]
        })?;
        let mut initial = Vec::new();
        for position in 5..5 + cell.states {
            let given = node.optional(position).map(|given| swapped(given, graph)).transpose()?;
            let given = given.map(|given| graph.broadcast_to(&given, &list![directions, batch, hidden])).transpose()?;
            initial.push(graph.generate(wide, &list![batch, hidden], |at| {
                element_or(given.as_ref(), &list![direction, ..at], 0.0)
            })?);
        }
        let results = super::control::repeat(graph, length, &initial, &mut |graph, count, state| {
            let input = &|batch: &Index, column: &Index| {
                projected.at(&list![time(count, batch), batch, column])
                    + element_or(bias, &list![direction, column], 0.0)
            };
            let mut next =
                (cell.step)(&Step { node, direction, hidden, recurrence, activations, clip, input }, state, graph)?;
            for (new, old) in next.iter_mut().zip(state).filter(|_| lengths.is_some()) {
                *new = graph
                    .generate(wide, old.shape(), |at| count.less(length_of(&at[0])).select(new.at(at), old.at(at)))?;
            }
            next.extend(node.has_output(0).then(|| next[0].clone()));
            Ok((next, Dim::ONE))
        })?;
        outputs[0].push(graph.generate(x.dtype(), &list![length, 1, batch, hidden], |at| {
            let element = element_or(results.get(cell.states), &list![time(&at[0], &at[2]), at[2], at[3]], 0.0);
            at[0].less(length_of(&at[2])).select(element, 0)
        })?);
        for (all, last) in outputs[1..].iter_mut().zip(&results) {
            all.push(graph.generate(x.dtype(), &list![1, batch, hidden], |at| last.at(&at[1..]))?);
        }
    }
    let join = |(number, parts): (usize, &Vec<Value>)| {
        let all = joined(&parts.iter().collect::<Vec<_>>(), usize::from(number == 0), graph)?;
        match number {
            0 if is_batch_first => graph.transpose(&all, &[2, 0, 1, 3]),
            0 => Ok(all),
            _ => swapped(&all, graph),
        }
    };
    outputs.iter().enumerate().map(join).collect()
}

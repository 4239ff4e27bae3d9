//! The geometry that convolutions and pools share: a window that slides over padded spatial axes.

use super::prelude::*;

pub struct Window {
    pub taps: Vec<Dim>,
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    pub before: Vec<Dim>,
    pub after: Vec<Dim>,
}

/// Whether a position lies within a shape.
pub fn inside(at: &[Index], shape: &[Dim]) -> Expr {
    at.iter().zip(shape).fold(true.into(), |all, (index, extent)| all & index.within(extent))
}

/// An attribute with `count` entries, none of them below `least` or absurdly large.
pub fn listed(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let entries = node.ints(name)?.filter(|entries| !entries.is_empty()).map_or(vec![least; count], <[i64]>::to_vec);
    let is_sound = entries.len() == count && entries.iter().all(|entry| (least..1 << 24).contains(entry));
    ensure!(is_sound, InvalidModel, "\"{name}\" needs {count} entries from {least} to 2^24, not {entries:?}");
    Ok(entries)
}

impl Window {
    /// With the pads that the node lists.
    pub fn new(node: &Node, taps: &[Dim]) -> Result<Window> {
        let count = taps.len();
        let mut before = crate::weights::dims(&listed(node, "pads", 2 * count, 0)?);
        let (strides, dilations) = (listed(node, "strides", count, 1)?, listed(node, "dilations", count, 1)?);
        Ok(Window { taps: taps.to_vec(), strides, dilations, after: before.split_off(count), before })
    }

    pub fn auto_pad(node: &Node) -> Result<&'static str> {
        node.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""])
    }

    /// From the first tap to the last.
    pub fn span(&self, axis: usize) -> Dim {
        (&self.taps[axis] - 1) * self.dilations[axis] + 1
    }

    /// Shares out the padding of an axis. An odd element goes to the end if `upper`.
    pub fn pad_by(&mut self, axis: usize, total: &Dim, upper: bool) {
        self.before[axis] = if upper { total / 2 } else { total - total / 2 };
        self.after[axis] = total - &self.before[axis];
    }

    /// Applies automatic padding, and gives how many places the window takes along each axis.
    pub fn slide(&mut self, node: &Node, spatial: &[Dim], graph: &mut Builder) -> Result<Vec<Dim>> {
        let mode = Window::auto_pad(node)?;
        let rounds_up = node.flag_or("ceil_mode", false)?;
        let mut places = Vec::new();
        for (axis, extent) in spatial.iter().enumerate() {
            let (stride, span) = (self.strides[axis], self.span(axis));
            if mode.starts_with("SAME") {
                places.push(extent.div_ceil(stride));
                self.pad_by(axis, &((&places[axis] - 1) * stride + span - extent).max(0), mode == "SAME_UPPER");
                continue;
            }
            if mode == "VALID" {
                self.pad_by(axis, &Dim::ZERO, true);
            }
            let room = extent + &self.before[axis] + &self.after[axis] - &span;
            let count = if rounds_up && mode != "VALID" {
                // The last window must start before the padding at the end.
                (room.div_ceil(stride) + 1).min((extent + &self.before[axis]).div_ceil(stride))
            } else {
                room / stride + 1
            };
            let message = "an axis of {} elements is too short for a window of {}. Use a larger input";
            graph.require(Dim::ZERO.less(&count) | extent.equal(0), Code::WrongShape, message, &[extent, &span])?;
            places.push(graph.brief(&count));
        }
        Ok(places)
    }

    /// The position under a tap, which may lie in the padding.
    pub fn source(&self, place: &[Index], tap: &[Index]) -> Vec<Index> {
        let along =
            |axis: usize| &place[axis] * self.strides[axis] + &tap[axis] * self.dilations[axis] - &self.before[axis];
        (0..self.taps.len()).map(along).collect()
    }
}

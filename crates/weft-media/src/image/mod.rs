//! The steps that move an image's pixels.

use crate::filters::{self, FILTERS};
use crate::geometry::Projection;
use crate::graph::{FLOAT32, Text, Value};
use crate::options::{Options, Result, failure, invalid};
use crate::pixels::{Picture, check_size};
use js_sys::Math;
use wasm_bindgen::prelude::*;

const STEPS: [&str; 11] = [
    "resize",
    "crop",
    "letterbox",
    "flip",
    "rotate",
    "warp",
    "colour",
    "blur",
    "threshold",
    "normalise",
    "preprocessor",
];

/// The graph for one size and format of source.
#[wasm_bindgen]
pub struct ImageSteps {
    file: Vec<u8>,
    pub width: usize,
    pub height: usize,
    source: [f64; 2],
    to_source: Projection,
}

#[wasm_bindgen]
impl ImageSteps {
    #[wasm_bindgen(constructor)]
    pub fn new(source: JsValue, options: JsValue) -> Result<ImageSteps> {
        let (source, options) = (Options(source), Options(options));
        let steps = options.get("steps").items();
        let wants_alpha = |step: &Options| step.has("background") || step.get("to").0 == "rgba";
        let mut picture = Picture::new(&source, steps.iter().any(wants_alpha))?;
        picture.turn(-source.number("rotation", Some(0.0))?)?;
        if source.flag("flip", false) {
            picture.flip(true);
        }
        picture.placement = Projection::IDENTITY;
        let source = [picture.width as f64, picture.height as f64];
        steps.iter().try_for_each(|step| picture.apply(step))?;
        let (width, height, to_source) =
            (picture.width, picture.height, picture.placement.inverse().unwrap_or(Projection::IDENTITY));
        Ok(ImageSteps { file: picture.finish(&options)?, width, height, source, to_source })
    }

    /// Gives the ONNX file up.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.file)
    }

    /// The box in the source around this one, each as left, top, right and bottom.
    #[wasm_bindgen(js_name = toSource)]
    pub fn to_source(&self, left: f64, top: f64, right: f64, bottom: f64) -> Vec<f64> {
        let corners =
            [[left, top], [right, top], [left, bottom], [right, bottom]].map(|[x, y]| self.to_source.apply(x, y));
        let edge = |axis: usize, pick: fn(f64, f64) -> f64| {
            corners
                .iter()
                .fold(corners[0][axis], |edge, corner| pick(edge, corner[axis]))
                .max(0.0)
                .min(self.source[axis])
        };
        vec![edge(0, f64::min), edge(1, f64::min), edge(0, f64::max), edge(1, f64::max)]
    }
}

impl Picture {
    fn apply(&mut self, step: &Options) -> Result<()> {
        if !step.has("op") {
            return invalid("each step", "an object with an op");
        }
        match step.choice("op", &STEPS)? {
            "resize" => self.resize_as(step, self.size_for(step)?),
            "crop" => {
                let size = [step.side("width", None)?, step.side("height", None)?];
                let [x, y] = self.centred(size);
                self.crop(
                    [step.number("x", Some(x as f64))? as i64, step.number("y", Some(y as f64))? as i64],
                    size,
                    &self.per_channel(step, "fill", 0.0)?,
                )
            }
            "letterbox" => {
                let size = [step.side("width", None)?, step.side("height", None)?];
                let scale = (size[0] as f64 / self.width as f64).min(size[1] as f64 / self.height as f64);
                self.resize_as(
                    step,
                    [self.width, self.height].map(|side| ((side as f64 * scale + 0.5) as usize).max(1)),
                )?;
                let margins = [size[0] - self.width, size[1] - self.height].map(|spare| -(spare as i64 / 2));
                self.crop(margins, size, &self.per_channel(step, "fill", 114.0)?)
            }
            "flip" => step
                .choice("direction", &["horizontal", "vertical"])
                .map(|direction| self.flip(direction == "horizontal")),
            "rotate" => self.rotate(step),
            "warp" => {
                let count = step.get("matrix").items().len();
                let (mut matrix, 6 | 9) = (Projection::IDENTITY, count) else {
                    return invalid("matrix", "6 or 9 numbers, row by row");
                };
                matrix.0[..count].copy_from_slice(&step.numbers("matrix", count, 0.0)?);
                self.warp(step, matrix)
            }
            "colour" => self.colour(step),
            "blur" => self.blur(step.number("sigma", None)?),
            "threshold" => {
                let all = self.settle();
                let above = self.graph.arithmetic(all, &[("Greater", &[step.number("level", Some(127.0))?])]);
                let ones = self.graph.cast(above, FLOAT32);
                self.value = self.graph.arithmetic(ones, &[("Mul", &[255.0])]);
                Ok(())
            }
            "normalise" => self.normalise(
                step.number("scale", Some(1.0 / 255.0))?,
                &self.per_channel(step, "mean", 0.0)?,
                &self.per_channel(step, "std", 1.0)?,
            ),
            _ => self.preprocess(&step.get("config")),
        }
    }

    fn size_for(&self, step: &Options) -> Result<[usize; 2]> {
        if step.has("shortestEdge") {
            return Ok(self.with_shortest_edge(step.side("shortestEdge", None)?));
        }
        Ok([step.side("width", None)?, step.side("height", None)?])
    }

    pub fn with_shortest_edge(&self, edge: usize) -> [usize; 2] {
        [self.width, self.height].map(|side| side * edge / self.width.min(self.height))
    }

    /// The corner of a window of this size in the middle.
    pub fn centred(&self, [width, height]: [usize; 2]) -> [i64; 2] {
        [self.width as i64 - width as i64, self.height as i64 - height as i64].map(|spare| spare.div_euclid(2))
    }

    fn moved(&mut self, [width, height]: [usize; 2], by: Projection) -> Result<()> {
        (self.width, self.height, self.placement) = (width, height, self.placement.then(by));
        check_size(width, height)
    }

    fn resize_as(&mut self, step: &Options, size: [usize; 2]) -> Result<()> {
        self.resize(
            size,
            step.choice("filter", &FILTERS)?,
            step.choice("convention", &["pillow", "opencv"])? == "pillow",
        )
    }

    /// Pillow rounds between its two passes, and weighs colours by their alpha.
    pub fn resize(&mut self, size: [usize; 2], filter: &str, as_pillow: bool) -> Result<()> {
        let old = [self.width, self.height];
        self.moved(size, Projection::scaled([0, 1].map(|axis| size[axis] as f64 / old[axis] as f64), [0.0; 2]))?;
        let weighs_alpha =
            as_pillow && self.is_levels && self.channels.len() == 4 && filter != "nearest" && old != size;
        if weighs_alpha {
            self.change_colours(&|picture, colours, alpha| {
                let product = picture.graph.apply("Mul", &[colours, alpha]);
                picture.graph.arithmetic(product, &[("Div", &[255.0])])
            });
        }
        let mut passes = vec![(1, old[0], size[0]), (0, old[1], size[1])];
        // Pillow 13's order, which matters where a filter overshoots and the first pass clips.
        if old[1] > size[1] && old[1] + 2 * size[0] > size[1] + 2 * old[0] {
            passes.reverse();
        }
        passes.retain(|(_, from, to)| from != to);
        for (number, &(axis, from, to)) in passes.iter().enumerate() {
            let taps = if as_pillow {
                filters::pillow(filter, from, to)
            } else {
                filters::opencv(filter, from, to, size[0] <= old[0] && size[1] <= old[1])
            };
            self.value = self.graph.resample(self.value, axis, from, &taps);
            if as_pillow || number + 1 == passes.len() {
                self.set(self.value);
            }
        }
        if weighs_alpha {
            self.change_colours(&|picture, colours, alpha| {
                let (scaled, alpha) = (
                    picture.graph.arithmetic(colours, &[("Mul", &[255.0])]),
                    picture.graph.arithmetic(alpha, &[("Max", &[1.0])]),
                );
                let quotient = picture.graph.apply("Div", &[scaled, alpha]);
                picture.graph.apply("Floor", &[quotient])
            });
        }
        Ok(())
    }

    fn change_colours(&mut self, change: &dyn Fn(&mut Picture, Value, Value) -> Value) {
        if let (colours, Some(alpha)) = self.split() {
            let changed = change(self, colours, alpha);
            let joined = self.graph.join(&[changed, alpha], 2);
            self.set(joined);
        }
    }

    /// What lies outside the image is filled.
    pub fn crop(&mut self, [x, y]: [i64; 2], size: [usize; 2], fill: &[f64]) -> Result<()> {
        let [right, bottom] = [x.saturating_add(size[0] as i64), y.saturating_add(size[1] as i64)];
        let (width, height) = (self.width as i64, self.height as i64);
        if right <= 0 || bottom <= 0 || x >= width || y >= height {
            return failure("invalid-argument", &["the crop lies wholly outside the image. Check its x and y"]);
        }
        self.value = [(1, x, right), (0, y, bottom)]
            .into_iter()
            .fold(self.value, |all, (axis, start, end)| self.graph.slice(all, axis, start.max(0), end));
        let margins = [-y, -x, 0, bottom - height, right - width, 0].map(|margin| margin.max(0));
        if margins != [0; 6] {
            self.against(fill, &|picture, all| picture.graph.listed("Pad", all, &margins));
        }
        self.moved(size, Projection::shifted(-x as f64, -y as f64))
    }

    /// Applies a change that fills with zeros, so that it fills with this colour.
    fn against(&mut self, fill: &[f64], change: &dyn Fn(&mut Picture, Value) -> Value) {
        let all = self.settle();
        let difference = self.graph.arithmetic(all, &[("Sub", fill)]);
        let changed = change(self, difference);
        let restored = self.graph.arithmetic(changed, &[("Add", fill)]);
        self.set(restored);
    }

    fn flip(&mut self, is_horizontal: bool) {
        self.value = self.graph.slice(self.value, is_horizontal.into(), -1, i64::MIN);
        let (width, height) = (self.width as f64, self.height as f64);
        let mirror = if is_horizontal {
            Projection::scaled([-1.0, 1.0], [width, 0.0])
        } else {
            Projection::scaled([1.0, -1.0], [0.0, height])
        };
        self.placement = self.placement.then(mirror);
    }

    /// By a multiple of 90 degrees.
    fn turn(&mut self, degrees: f64) -> Result<()> {
        for _ in 0..((degrees / 90.0) as i64).rem_euclid(4) {
            self.value = self.graph.transpose(self.value, &[1, 0, 2]);
            self.moved([self.height, self.width], Projection([0.0, 1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]))?;
            self.flip(false);
        }
        Ok(())
    }

    /// Anticlockwise. Quarter turns take the frame along; any other turns within it.
    fn rotate(&mut self, step: &Options) -> Result<()> {
        let degrees = step.number("degrees", None)?;
        if (degrees / 90.0).fract() == 0.0 {
            return self.turn(degrees);
        }
        let ([x, y], angle) = ([self.width, self.height].map(|side| (side as f64 - 1.0) / 2.0), degrees.to_radians());
        let turn = Projection([
            Math::cos(angle),
            Math::sin(angle),
            0.0,
            -Math::sin(angle),
            Math::cos(angle),
            0.0,
            0.0,
            0.0,
            1.0,
        ]);
        self.warp(step, Projection::shifted(-x, -y).then(turn).then(Projection::shifted(x, y)))
    }

    /// As in OpenCV, the matrix takes the source to the result, and pixels' centres are whole numbers.
    fn warp(&mut self, step: &Options, matrix: Projection) -> Result<()> {
        let size = [step.side("width", Some(self.width))?, step.side("height", Some(self.height))?];
        let Some(back) = matrix.inverse() else { return invalid("matrix", "invertible") };
        let [across, down] = [self.width, self.height].map(|side| 1.0 / side as f64);
        let back = back.then(Projection::scaled([2.0 * across, 2.0 * down], [across - 1.0, down - 1.0])).0;
        let [columns, rows] = [0, 1].map(|axis| {
            let terms = (0..size[axis] * 3)
                .map(|place| back[place % 3 * 3 + axis] * (place / 3) as f64 + back[place % 3 * 3 + 2] * axis as f64);
            self.graph
                .table(&if axis == 0 { [1, 1, size[0], 3] } else { [1, size[1], 1, 3] }, &terms.collect::<Vec<_>>())
        });
        let places = self.graph.apply("Add", &[columns, rows]);
        let fraction = [(0, 2), (2, 3)].map(|(start, end)| self.graph.slice(places, 3, start, end));
        let (grid, filter) = (self.graph.apply("Div", &fraction), step.choice("filter", &FILTERS[..3])?);
        self.against(&self.per_channel(step, "fill", 0.0)?, &|Picture { graph, .. }, all| {
            let batch = graph.listed("Unsqueeze", all, &[0]);
            let planes = graph.transpose(batch, &[0, 3, 1, 2]);
            let sampled = graph.with(
                "GridSample",
                &[planes, grid],
                &[("mode", Text(filter.strip_prefix("bi").unwrap_or(filter)))],
            );
            let pixels = graph.transpose(sampled, &[0, 2, 3, 1]);
            graph.listed("Squeeze", pixels, &[0])
        });
        self.moved(size, Projection::shifted(-0.5, -0.5).then(matrix).then(Projection::shifted(0.5, 0.5)))
    }

    fn blur(&mut self, deviation: f64) -> Result<()> {
        if !(deviation > 0.0 && deviation <= 100.0) {
            return invalid("sigma", "above 0, and at most 100");
        }
        for (axis, length) in [(1, self.width), (0, self.height)] {
            self.value = self.graph.resample(self.value, axis, length, &filters::gaussian(deviation, length));
        }
        self.set(self.value);
        Ok(())
    }
}

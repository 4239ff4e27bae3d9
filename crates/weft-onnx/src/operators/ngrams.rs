//! Counting n-grams of integers.

use super::prelude::*;
use weft_ir::Tensor;

pub const OPERATORS: &[Operator] = &[Operator::single("TfIdfVectorizer", &[Integer], count_ngrams)];

const LONGEST_GRAM: usize = 16;

fn count_ngrams(node: &Node, graph: &mut Builder) -> Result<Value> {
    let x = node.ranked(0, 1..=2)?;
    let (rows, length, last) = (&x.shape()[..x.rank() - 1], &x.shape()[x.rank() - 1], x.rank() - 1);
    let listed = |name: &str| node.ints(name).map(Option::unwrap_or_default);
    let (starts, slots) = (listed("ngram_counts")?, listed("ngram_indexes")?);
    let (pool, mode) = (listed("pool_int64s")?, node.choice("mode", &["TF", "IDF", "TFIDF"])?);
    let sizes = node.count_or("min_gram_length", None)? as usize..=node.count_or("max_gram_length", None)? as usize;
    let gaps = node.int_or("max_skip_count", 0)?.clamp(0, 1 << 20) + 1;
    let is_sound = starts.len() <= LONGEST_GRAM && slots.iter().all(|slot| (0..1 << 30).contains(slot));
    ensure!(is_sound, InvalidModel, "its pool of n-grams is malformed");
    let weights = node.floats("weights")?.filter(|weights| mode != "TF" && weights.len() == slots.len());
    let weights: Vec<f64> = (0..slots.len()).map(|gram| weights.map_or(1.0, |all| all[gram].into())).collect();
    let weights = graph.constant(Tensor::from_floats(DType::F32, &[slots.len()], &weights))?;
    let targets = graph.constant(Tensor::from_ints(DType::I32, &[slots.len()], slots))?;

    let mut result =
        graph.generate(DType::F32, &list![..rows, slots.iter().max().map_or(0, |most| most + 1)], |_| 0.into())?;
    let mut first = 0;
    for (size, &start) in (1..).zip(starts) {
        let words =
            pool.get(start as usize..starts.get(size).map_or(pool.len(), |&end| end as usize)).unwrap_or_default();
        let count = words.len() / size;
        ensure!(first + count <= slots.len(), InvalidModel, "some n-grams have no index");
        if sizes.contains(&size) {
            let grams = graph.constant(Tensor::from_ints(DType::I64, &[count, size], &words[..count * size]))?;
            let window = list![if size == 1 { 1 } else { gaps }, length];
            let found = graph.reduce(DType::F32, &list![..rows, count], &window, Combine::Sum, |at, search| {
                let place = |word: usize| &search[1] + (&search[0] + 1) * word;
                let matches =
                    |word: usize| grams.at(&list![at[last], word]).equal(x.at(&replaced(at, last, place(word))));
                place(size - 1)
                    .less(length)
                    .when((0..size).fold(Expr::from(true), |all, word| all & matches(word)), false)
            })?;
            result = graph.scatter(&result, found.shape(), Some(Combine::Sum), |at| {
                let gram = [&at[last] + first];
                let times = if mode == "IDF" { found.at(at).min(1) } else { found.at(at) };
                (true.into(), replaced(at, last, Index::from_expr(&targets.at(&gram))), times * weights.at(&gram))
            })?;
        }
        first += count;
    }
    Ok(result)
}

//! Measurements that take minutes, and so are not among the tests. `scripts/faults` runs them.
//! See docs/internals/testing.md.
#![cfg(test)]

#[path = "../../tests/support/mod.rs"]
pub mod support;

mod isolation;
mod overload;
mod postgres;
mod soak;

/// The value below which this share of the samples lie.
fn quantile<T: Ord + Copy>(samples: &[T], share: f64) -> T {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

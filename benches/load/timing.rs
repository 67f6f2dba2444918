//! Runs calls in a closed loop, and sums up how long they took.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::Result;

#[derive(Default)]
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub async fn time<T>(&mut self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let start = Instant::now();
        let answer = call.await?;
        self.0.push(start.elapsed());
        Ok(answer)
    }

    pub fn median_ms(&mut self) -> f64 {
        self.percentile_ms(50)
    }

    /// By nearest rank, so the 99th of fewer than 100 calls is the slowest.
    fn percentile_ms(&mut self, percent: usize) -> f64 {
        self.0.sort_unstable();
        self.0[(self.0.len() * percent).div_ceil(100) - 1].as_micros() as f64 / 1e3
    }
}

/// Makes one call for each input; a client takes the next as soon as it has an answer.
/// Returns the figures, and the answers in the order of the inputs.
pub async fn together<C, I, T>(
    clients: &mut [C],
    inputs: &[I],
    call: impl AsyncFn(&mut C, &I) -> Result<T>,
) -> Result<(Value, Vec<T>)> {
    let (queue, start) = (RefCell::new(inputs.iter().enumerate()), Instant::now());
    let next = || queue.borrow_mut().next();
    let work = async |client: &mut C| -> Result<_> {
        let (mut latencies, mut answers) = (Latencies::default(), Vec::new());
        while let Some((index, input)) = next() {
            answers.push((index, latencies.time(call(client, input)).await?));
        }
        Ok((latencies.0, answers))
    };
    let shares = try_join_all(clients.iter_mut().map(&work)).await?;
    let per_second = inputs.len() as f64 / start.elapsed().as_secs_f64();
    let (latencies, answers): (Vec<_>, Vec<_>) = shares.into_iter().unzip();
    let mut latencies = Latencies(latencies.concat());
    let figures = json!({
        "calls": inputs.len(),
        "per second": (per_second * 100.0).round() / 100.0,
        "p50 ms": latencies.median_ms(),
        "p99 ms": latencies.percentile_ms(99),
    });
    let answers: BTreeMap<_, _> = answers.into_iter().flatten().collect();
    Ok((figures, answers.into_values().collect()))
}

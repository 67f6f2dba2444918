//! Progress on standard error: only on a terminal, and only once the work turns out to be long.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

const LONG: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(200);

/// The bar on the screen, which other output has to step around.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// It leaves the screen when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// `what` follows the count, as in "120 examined".
    pub fn new(what: &'static str) -> Self {
        Self(ProgressBar::hidden().with_message(what))
    }

    pub fn set(&self, done: u64, total: Option<u64>) {
        let bar = &self.0;
        bar.set_position(done);
        if let Some(total) = total {
            bar.set_length(total);
        }
        self.show(if total.is_some() {
            "{bar:30} {human_pos}/{human_len} {msg}, {eta} to go"
        } else {
            "{spinner} {human_pos} {msg}"
        });
    }

    fn show(&self, template: &str) {
        let (bar, mut shown) = (&self.0, SHOWN.lock());
        if shown.is_none() && bar.elapsed() >= LONG {
            bar.set_style(ProgressStyle::with_template(template).expect("the template is built in"));
            // This target draws nothing unless it is a terminal.
            bar.set_draw_target(ProgressDrawTarget::stderr());
            bar.enable_steady_tick(TICK);
            *shown = Some(bar.clone());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        *SHOWN.lock() = None;
    }
}

/// Shows a spinner, for work that does not tell how far it is.
pub async fn during<T>(what: &'static str, work: impl Future<Output = T>) -> T {
    let (mut work, mut progress) = (std::pin::pin!(work), None);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => progress.get_or_insert_with(|| Progress::new(what)).show("{spinner} {msg}, {elapsed}"),
        }
    }
}

/// Runs `write` with the bar off the screen.
pub fn aside<T>(write: impl FnOnce() -> T) -> T {
    match &*SHOWN.lock() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

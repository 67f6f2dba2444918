//! Stands between a server's log and standard error, so that a reader who stalls holds up no call.
//!
//! A line that finds the queue full is dropped and counted.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_BYTES: usize = 4 << 20;
/// How long a flush waits for the reader to take each line.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    is_started: false,
    is_idle: true,
    lines: VecDeque::new(),
    bytes: 0,
    dropped: 0,
    dropped_unannounced: 0,
});
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct Queue {
    /// Commands other than `serve` write directly, in order with the rest of their output.
    is_started: bool,
    /// Nothing is waiting, or being written.
    is_idle: bool,
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    dropped: u64,
    dropped_unannounced: u64,
}

/// Takes a whole line in each write.
pub struct Writer;

pub fn writer() -> Writer {
    Writer
}

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if !queue.is_started {
            drop(queue);
            return io::stderr().write(line);
        }
        if queue.bytes < MAX_BYTES {
            queue.lines.push_back(line.to_vec());
            queue.bytes += line.len();
            queue.is_idle = false;
            QUEUED.notify_one();
        } else {
            queue.dropped += 1;
            queue.dropped_unannounced += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Queues the log from here on, and flushes it when `work` ends or panics.
pub fn during<T>(work: impl FnOnce() -> T) -> T {
    struct Flush;
    impl Drop for Flush {
        fn drop(&mut self) {
            flush();
        }
    }
    let is_started = std::thread::Builder::new().name("log".to_owned()).spawn(write_for_ever).is_ok();
    QUEUE.lock().is_started = is_started;
    let _flush = Flush;
    work()
}

/// Returns once every line is out, or the reader has stalled.
pub fn flush() {
    let mut queue = QUEUE.lock();
    while !queue.is_idle && !WRITTEN.wait_for(&mut queue, FLUSH_PATIENCE).timed_out() {}
}

/// Also those that standard error refused.
pub fn dropped_lines() -> u64 {
    QUEUE.lock().dropped
}

fn write_for_ever() {
    let mut queue = QUEUE.lock();
    loop {
        if let Some(line) = queue.lines.pop_front() {
            let written = MutexGuard::unlocked(&mut queue, || io::stderr().write_all(&line));
            queue.bytes -= line.len();
            queue.dropped += u64::from(written.is_err());
            WRITTEN.notify_all();
        } else if let count @ 1.. = std::mem::take(&mut queue.dropped_unannounced) {
            MutexGuard::unlocked(&mut queue, || {
                tracing::error!("dropped {count} lines of the log, because standard error was not read in time");
            });
        } else {
            queue.is_idle = true;
            WRITTEN.notify_all();
            QUEUED.wait(&mut queue);
        }
    }
}

//! Cuts files between documents, and has the pieces parsed on all cores. Little of a huge file is in memory at once.

use std::io::{self, Read};
use std::{iter, mem, thread};

use parking_lot::{Condvar, Mutex};

use super::files::{File, with_last_line_end};
use crate::object::yaml;

const BLOCK_BYTES: u64 = 128 << 10;
/// Each holds the trees of one piece.
const MAX_THREADS: usize = 6;
/// Trees are walked by recursion, to a bounded depth.
const STACK_BYTES: usize = 16 << 20;

/// Whole documents of one file.
pub struct Piece<'f> {
    pub file: &'f File,
    pub lines_before: usize,
    pub is_whole_file: bool,
    pub text: io::Result<String>,
}

pub fn of(file: &File) -> impl Iterator<Item = Piece<'_>> + Send {
    let (mut source, mut rest, mut lines) = (Some(file.open()), Vec::new(), 0);
    iter::from_fn(move || {
        let lines_before = lines;
        let text = source.take()?.and_then(|mut reader| {
            let bytes = cut(&mut reader, &mut rest)?;
            let text = String::from_utf8(bytes).map_err(|error| {
                let line = lines + 1 + count_lines(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
                io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
            })?;
            lines += count_lines(text.as_bytes());
            source = (!rest.is_empty()).then_some(Ok(reader));
            Ok(with_last_line_end(text))
        });
        Some(Piece { file, lines_before, is_whole_file: lines_before == 0 && source.is_none(), text })
    })
}

fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// The next piece. What has been read beyond it stays in `rest`, which is empty only at the end.
fn cut(reader: &mut impl Read, rest: &mut Vec<u8>) -> io::Result<Vec<u8>> {
    loop {
        let searched = rest.len();
        if reader.take(BLOCK_BYTES).read_to_end(rest)? < BLOCK_BYTES as usize {
            return Ok(mem::take(rest));
        }
        if let Some(at) = yaml::next_marker(rest, searched.max(1)) {
            let after = rest.split_off(at);
            return Ok(mem::replace(rest, after));
        }
    }
}

/// Runs `work` on every piece at once. Each may then take its turn at `state`, in the order of the pieces.
pub fn in_parallel<S: Send>(files: &[File], state: S, work: impl Fn(&Piece, Turn<S>) + Sync) {
    let pieces = Mutex::new(files.iter().flat_map(of).enumerate());
    let queue = Queue { now: Mutex::new((0, state)), moved: Condvar::new() };
    let run = || {
        for (number, piece) in iter::from_fn(|| pieces.lock().next()) {
            work(&piece, Turn { queue: &queue, number });
        }
    };
    // More threads than cores, since some wait for their turn.
    let threads = thread::available_parallelism().map_or(1, |cores| (2 * cores.get()).min(MAX_THREADS));
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run).ok();
        if (0..threads).filter_map(spawn).count() == 0 {
            run();
        }
    });
}

struct Queue<S> {
    now: Mutex<(usize, S)>,
    moved: Condvar,
}

/// It passes on when dropped, so that not even a panic holds up the others.
pub struct Turn<'q, S> {
    queue: &'q Queue<S>,
    number: usize,
}

impl<S> Turn<'_, S> {
    pub fn take(self, act: impl FnOnce(&mut S)) {
        act(&mut self.wait().1);
    }

    fn wait(&self) -> parking_lot::MutexGuard<'_, (usize, S)> {
        let mut now = self.queue.now.lock();
        self.queue.moved.wait_while(&mut now, |(number, _)| *number != self.number);
        now
    }
}

impl<S> Drop for Turn<'_, S> {
    fn drop(&mut self) {
        self.wait().0 += 1;
        self.queue.moved.notify_all();
    }
}

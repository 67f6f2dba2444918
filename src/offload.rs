//! Moves a task that has heavy work to other threads, so that small calls never wait for it.
//!
//! Tasks start on the runtime's own threads, since a change of thread costs as much as a small call. A task that is
//! [`movable`] leaves them at the first [`checkpoint`] that announces heavy work, or that finds it has been running for
//! long. From then on a blocking thread polls it, until it ends or calls [`come_back`].

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};

/// How long a task may keep a thread before it lets the others have a turn.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// The densest objects of these sizes take about 10 ms.
const HEAVY_READ_BYTES: usize = 64 << 10;
const HEAVY_WRITE_BYTES: usize = 16 << 10;
/// Fresh memory of this size takes a few milliseconds to fill, or to give back.
const HEAVY_COPY_BYTES: usize = 2 << 20;

/// More would be no faster, and each may hold a large tree. With two, one heavy call cannot stall the next.
static THREADS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2))));

thread_local! {
    static CURRENT: Cell<Option<Polling>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Polling {
    since: Instant,
    is_offloaded: bool,
    /// Whether the next poll is offloaded.
    is_heavy: bool,
}

/// What a task is about to do.
#[derive(Clone, Copy)]
pub enum Work {
    /// To copy this many bytes.
    Copy(usize),
    /// To decode, convert or encode this many bytes of objects.
    Read(usize),
    /// To merge, validate and track the fields of this many bytes.
    Write(usize),
    /// Something whose cost the size of its input does not tell.
    Unknown,
}

impl Work {
    fn is_heavy(self) -> bool {
        match self {
            Self::Copy(bytes) => bytes > HEAVY_COPY_BYTES,
            Self::Read(bytes) => bytes > HEAVY_READ_BYTES,
            Self::Write(bytes) => bytes > HEAVY_WRITE_BYTES,
            Self::Unknown => true,
        }
    }
}

/// Does nothing outside a [`movable`] task.
pub async fn checkpoint(work: Work) {
    let Some(polling) = CURRENT.get() else { return };
    let is_overdue = polling.since.elapsed() > TIME_SLICE;
    if !is_overdue && !work.is_heavy() {
        return;
    }
    CURRENT.set(Some(Polling { is_heavy: true, ..polling }));
    let mut must_yield = is_overdue || !polling.is_offloaded;
    let yielding = |cx: &mut Context<'_>| {
        if !std::mem::take(&mut must_yield) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    };
    poll_fn(yielding).await;
}

/// For a task that lives long, before it waits for its next piece of work.
pub fn come_back() {
    CURRENT.set(CURRENT.get().map(|polling| Polling { is_heavy: false, ..polling }));
}

/// The same bytes. If they are many, another thread frees them.
pub fn freed_elsewhere(bytes: Bytes) -> Bytes {
    if bytes.len() > HEAVY_COPY_BYTES { Bytes::from_owner(FreedElsewhere(bytes)) } else { bytes }
}

struct FreedElsewhere(Bytes);

impl AsRef<[u8]> for FreedElsewhere {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for FreedElsewhere {
    fn drop(&mut self) {
        let bytes = std::mem::take(&mut self.0);
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(move || drop(bytes));
        }
    }
}

pub fn movable<F: Future<Output: Send> + Send + 'static>(task: F) -> impl Future<Output = F::Output> + Send {
    let mut task = Box::pin(task);
    async move {
        loop {
            let here = |cx: &mut Context<'_>| match poll(task.as_mut(), cx, false) {
                Step::Done(output) => Poll::Ready(Some(output)),
                Step::Heavy => Poll::Ready(None),
                Step::Light => Poll::Pending,
            };
            if let Some(output) = poll_fn(here).await {
                return output;
            }
            // Boxed, so that the tasks which never get here stay small.
            match Box::pin(offloaded(task)).await {
                Ok(output) => return output,
                Err(unfinished) => task = unfinished,
            }
        }
    }
}

enum Step<T> {
    Done(T),
    Heavy,
    Light,
}

fn poll<F: Future>(task: Pin<&mut F>, cx: &mut Context<'_>, is_offloaded: bool) -> Step<F::Output> {
    let outer = CURRENT.replace(Some(Polling { since: Instant::now(), is_offloaded, is_heavy: is_offloaded }));
    let outcome = task.poll(cx);
    match (outcome, CURRENT.replace(outer)) {
        (Poll::Ready(output), _) => Step::Done(output),
        (Poll::Pending, Some(Polling { is_heavy: true, .. })) => Step::Heavy,
        (Poll::Pending, _) => Step::Light,
    }
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Gives the task back if it asks for that. It holds a thread only while it is polled, never while it waits.
async fn offloaded<F: Future<Output: Send> + Send + 'static>(mut task: Pin<Box<F>>) -> Result<F::Output, Pin<Box<F>>> {
    let woken = Arc::new(Woken(Notify::new()));
    loop {
        let (thread, waker) = (THREADS.acquire().await, Waker::from(woken.clone()));
        let polled = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            match poll(task.as_mut(), &mut Context::from_waker(&waker), true) {
                // The task is freed here too.
                Step::Done(output) => Ok(output),
                step => Err((task, matches!(step, Step::Heavy))),
            }
        });
        match polled.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(Ok(output)) => return Ok(output),
            Ok(Err((unfinished, true))) => task = unfinished,
            Ok(Err((unfinished, false))) => return Err(unfinished),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down.
            Err(Err(_)) => return pending().await,
        }
        woken.0.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use futures::StreamExt;
    use futures::stream::FuturesUnordered;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn other_tasks_run_while_a_heavy_one_holds_its_thread() {
        let ((started, has_started), (answer, answered)) = (oneshot::channel(), mpsc::channel());
        let heavy = tokio::spawn(movable(async move {
            // A checkpoint must also work where only what was woken is polled.
            FuturesUnordered::from_iter([checkpoint(Work::Write(HEAVY_WRITE_BYTES + 1))]).next().await;
            started.send(()).unwrap();
            answered.recv_timeout(Duration::from_secs(30))
        }));
        has_started.await.unwrap();
        answer.send(7).unwrap();
        assert_eq!(heavy.await.unwrap(), Ok(7));
    }

    #[tokio::test]
    async fn a_task_that_runs_long_stays_away_until_it_comes_back() {
        let home = thread::current().id();
        let is_home = move || thread::current().id() == home;
        let places = movable(async move {
            let first = is_home();
            thread::sleep(2 * TIME_SLICE);
            checkpoint(Work::Read(0)).await;
            tokio::time::sleep(TIME_SLICE).await;
            let second = is_home();
            come_back();
            tokio::task::yield_now().await;
            [first, second, is_home()]
        });
        assert_eq!(places.await, [true, false, true]);
    }

    #[tokio::test]
    async fn a_heavy_task_that_waits_holds_no_thread_and_can_be_cancelled() {
        let mut waiting = Vec::new();
        for _ in 0..2 * thread::available_parallelism().unwrap().get() + 2 {
            let ((started, has_started), (alive, ended)) = (oneshot::channel(), oneshot::channel::<()>());
            let task = tokio::spawn(movable(async move {
                let _alive = alive;
                checkpoint(Work::Unknown).await;
                started.send(()).unwrap();
                pending::<()>().await;
            }));
            has_started.await.unwrap();
            waiting.push((task, ended));
        }
        for (task, ended) in waiting {
            task.abort();
            assert!(ended.await.is_err());
        }
    }
}

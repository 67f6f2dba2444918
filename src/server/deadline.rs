//! Ends a call a little before its caller gives up, so that the caller gets an `ApiStatus`.

use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use tokio::time::{Instant, timeout_at};

use crate::object::{Reason, Status};

const MAX_MARGIN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        let timeout = request.metadata().get("grpc-timeout").and_then(|value| parse(value.to_str().ok()?));
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout - MAX_MARGIN.min(timeout / 10))))
    }

    pub fn read<T>(self, work: impl Future<Output = Result<T, Status>>) -> impl Future<Output = Result<T, Status>> {
        self.bound(work, || Status::new(Reason::Timeout, "the call's deadline passed"))
    }

    pub fn write<T>(self, work: impl Future<Output = Result<T, Status>>) -> impl Future<Output = Result<T, Status>> {
        const LATE: &str = "the call's deadline passed; the write may have been applied";
        self.bound(work, || Status::new(Reason::Timeout, LATE).with(|it| it.outcome_unknown = true))
    }

    /// An `async fn` would hold, and copy, `work` twice.
    fn bound<T>(
        self,
        work: impl Future<Output = Result<T, Status>>,
        late: fn() -> Status,
    ) -> impl Future<Output = Result<T, Status>> {
        match self.0 {
            Some(deadline) => timeout_at(deadline, work).unwrap_or_else(move |_| Err(late())).left_future(),
            None => work.right_future(),
        }
    }
}

fn parse(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

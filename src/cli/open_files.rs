//! The limit on open files, which is the limit on connections.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS says that there is no hard limit, and refuses more than this.
const WITHOUT_A_HARD_LIMIT: u64 = 10_240;

/// The soft limit is often 1,024, for the sake of `select`, which nothing here calls.
pub fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(WITHOUT_A_HARD_LIMIT);
    if let Some(current) = current.filter(|current| *current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::warn!("cannot raise the limit on open files from {current} to {wanted}: {error}");
    }
}

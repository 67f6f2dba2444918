//! When a watch owes its caller a bookmark: at an interval, and when its group is asked for one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::reader::Feed;
use crate::backend::Revision;
use crate::object::GroupResource;

/// How long before a bookmark the backend is asked how far it has got.
const PROGRESS_LEAD: Duration = Duration::from_millis(200);
/// etcd drops a request for progress while the watch is behind, so it is made again, after ever longer pauses.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The resource as its callers name it, and a text of their choice.
pub type BookmarkGroup = (GroupResource, String);

#[derive(Clone)]
pub struct BookmarkPlan {
    /// `None` is only on request.
    pub every: Option<Duration>,
    pub group: BookmarkGroup,
}

/// The members of each group, by address.
#[derive(Default)]
pub struct Groups(Mutex<HashMap<BookmarkGroup, HashMap<usize, Arc<Member>>>>);

#[derive(Default)]
struct Member {
    /// The revision that a request wants, until the watch takes it. Zero is none.
    wanted: AtomicI64,
    asked: Notify,
}

impl Groups {
    /// Gives how many watches were asked.
    pub fn request(&self, group: &BookmarkGroup, latest: Revision) -> usize {
        let groups = self.0.lock();
        let Some(members) = groups.get(group) else { return 0 };
        for member in members.values() {
            member.wanted.fetch_max(latest.0, SeqCst);
            member.asked.notify_one();
        }
        members.len()
    }
}

pub struct Bookmarks {
    periodic: Option<Periodic>,
    owed: Option<Owed>,
    member: Arc<Member>,
    group: BookmarkGroup,
    groups: Arc<Groups>,
}

struct Periodic {
    every: Duration,
    due: Instant,
    progress_requested: bool,
}

/// Requests that wait for the watch to reach a revision.
struct Owed {
    /// Later requests wait in the member, so that a stream of them cannot put the first off for ever.
    revision: Revision,
    ask_at: Instant,
    pause: Duration,
}

impl Bookmarks {
    pub fn new(BookmarkPlan { every, group }: BookmarkPlan, groups: Arc<Groups>) -> Self {
        let member = Arc::new(Member::default());
        groups.0.lock().entry(group.clone()).or_default().insert(Arc::as_ptr(&member).addr(), member.clone());
        let periodic = every.map(|every| Periodic { every, due: Instant::now() + every, progress_requested: false });
        Self { periodic, owed: None, member, group, groups }
    }

    /// The revision of a bookmark that is to go out now. Every change up to `through` has gone out.
    pub fn take_due(&mut self, feed: &dyn Feed, through: Revision) -> Option<Revision> {
        let now = Instant::now();
        let reached = || through.max(feed.idle_through().unwrap_or(through));
        if self.owed.is_none() && self.member.wanted.load(SeqCst) > 0 {
            let revision = Revision(self.member.wanted.swap(0, SeqCst));
            self.owed = Some(Owed { revision, ask_at: now, pause: FIRST_PAUSE });
        }
        if let Some(owed) = &mut self.owed {
            let reached = reached();
            if reached >= owed.revision {
                self.owed = None;
                return Some(reached);
            }
            if now >= owed.ask_at {
                (owed.ask_at, owed.pause) = (now + owed.pause, LONGEST_PAUSE.min(owed.pause * 2));
                feed.request_progress();
            }
        }
        let periodic = self.periodic.as_mut()?;
        if now >= periodic.due {
            (periodic.due, periodic.progress_requested) = (now + periodic.every, false);
            return Some(reached());
        }
        if now >= periodic.wake_at() {
            periodic.progress_requested = true;
            feed.request_progress();
        }
        None
    }

    /// Returns when `take_due` has something to do.
    pub async fn wake(&self) {
        let times = self.owed.iter().map(|owed| owed.ask_at).chain(self.periodic.iter().map(Periodic::wake_at));
        match times.min() {
            None => self.member.asked.notified().await,
            Some(time) => tokio::select! {
                () = self.member.asked.notified() => {}
                () = sleep_until(time) => {}
            },
        }
    }
}

impl Periodic {
    fn wake_at(&self) -> Instant {
        if self.progress_requested { self.due } else { self.due - PROGRESS_LEAD.min(self.every / 2) }
    }
}

impl Drop for Bookmarks {
    fn drop(&mut self) {
        let mut groups = self.groups.0.lock();
        let Some(members) = groups.get_mut(&self.group) else { return };
        members.remove(&Arc::as_ptr(&self.member).addr());
        if members.is_empty() {
            groups.remove(&self.group);
        }
    }
}

//! Encodes the responses of watches. A large one is encoded once for all the watchers that send it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tonic::Status;

use super::wire::WatchResponse;
use crate::server::frames;
use crate::store::Memo;

/// A smaller response is encoded sooner than it is looked up.
const SHARED_BYTES: usize = 16 << 10;

/// The watch's ID and revision, and for each event the address of its key and its revisions. The watches of a range
/// share their changes, so that address names a change for as long as the response is held.
type Contents = (i64, Option<i64>, Vec<(usize, i64, Option<i64>)>);

static FRAMES: LazyLock<Memo<Contents, (Bytes, Arc<WatchResponse>)>> =
    LazyLock::new(|| Memo::new(4 << 20, Duration::from_secs(1)));

pub fn frame(response: WatchResponse) -> Result<Bytes, Status> {
    let bytes = response.encoded_len();
    if bytes < SHARED_BYTES || response.events.is_empty() {
        return Ok(frames::frame(&response)?);
    }
    let events = response.events.iter();
    let events =
        events.map(|it| (it.kv.key.as_ptr().addr(), it.kv.mod_revision, it.prev_kv.as_ref().map(|it| it.mod_revision)));
    let contents = (response.watch_id, response.header.as_ref().map(|header| header.revision), events.collect());
    if let Some((framed, _)) = FRAMES.get(&contents) {
        return Ok(framed);
    }
    Ok(FRAMES.keep(contents, (frames::frame(&response)?, Arc::new(response)), bytes).0)
}

//! Range and RangeStream. A range that takes several reads has them all at the revision of the first.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use prost::{Message, encoding};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::errors;
use super::grpc::{self, Response};
use super::place::Place;
use super::wire::{self, KeyValue, RangeRequest, RangeResponse, RangeStreamResponse, header};
use crate::backend::{KeyRange, Read, Revision};
use crate::object;
use crate::server::frames::{self, HEADER_BYTES};
use crate::server::limits;

/// The most keys in one read, which is also the largest page that kube-apiserver asks for.
const MAX_PAGE: usize = 10_000;
/// A stream's first read. The later ones are sized by the values that it has seen.
const FIRST_STREAMED_PAGE: usize = 500;
const STREAMED_PAGE_BYTES: usize = 4 << 20;
/// Below what gRPC clients take by default.
const STREAMED_MESSAGE_BYTES: usize = 1 << 20;
/// A large answer is encoded while it is sent, in pieces of this size.
const PIECE_BYTES: usize = 64 << 10;
/// The number of `kvs` in a RangeResponse.
const KVS: u32 = 2;

struct Scan {
    place: Place,
    /// Of what has not been read yet.
    read: Read,
    /// How many more keys the request takes.
    wanted: usize,
    /// The answer without its keys, once the first read is done.
    summary: RangeResponse,
}

impl Scan {
    fn new(place: Place, range: KeyRange, request: &RangeRequest) -> Result<Self, Status> {
        if request.sort_target != wire::SORT_BY_KEY || request.sort_order > wire::SORT_ASCENDING {
            return Err(errors::unserved("sorting", "keys come in ascending order"));
        }
        let RangeRequest { min_mod_revision, max_mod_revision, min_create_revision, max_create_revision, .. } = request;
        if [min_mod_revision, max_mod_revision, min_create_revision, max_create_revision] != [&0; 4] {
            return Err(errors::unserved("a range that is filtered by revision", "filter its answer instead"));
        }
        let limit = usize::try_from(request.limit).ok().filter(|limit| *limit > 0);
        let wanted = if request.count_only { 0 } else { limit.unwrap_or(usize::MAX) };
        let at = (request.revision > 0).then_some(Revision(request.revision));
        let read = Read { at, keys_only: request.keys_only, ..Read::of(range) };
        Ok(Self { place, read, wanted, summary: RangeResponse::default() })
    }

    async fn page(&mut self, limit: usize, max_bytes: usize) -> Result<Vec<KeyValue>, Status> {
        let mut read = Read { limit: Some(limit.min(self.wanted)), max_bytes: Some(max_bytes), ..self.read.clone() };
        let sent = self.place.quota().admit_read(&mut read).await;
        let page = self.place.read(read).await.map_err(errors::of_keyspace)?;
        drop(sent);
        page.entries.iter().try_for_each(errors::check_undamaged)?;
        if self.summary.header.is_none() {
            (self.summary.header, self.summary.count) = (header(page.latest), page.count);
        }
        self.wanted = self.wanted.saturating_sub(page.entries.len());
        let last = page.entries.last().filter(|_| page.count > page.entries.len() as u64);
        self.summary.more = last.is_some();
        if let Some(last) = last {
            self.read.range.start = KeyRange::single(&last.key).end;
            self.read.at.get_or_insert(page.latest);
        }
        Ok(page.entries.into_iter().map(KeyValue::from).collect())
    }

    fn is_done(&self) -> bool {
        !self.summary.more || self.wanted == 0
    }
}

fn size(kvs: &[KeyValue]) -> usize {
    encoding::message::encoded_len_repeated(KVS, kvs)
}

/// How many keys make up `wanted` bytes, if they are like those so far.
fn keys_in(wanted: usize, keys: usize, bytes: usize) -> usize {
    (wanted.saturating_mul(keys) / bytes.max(1)).clamp(1, MAX_PAGE)
}

/// Only a few reads are on their way at once, and what each has brought is counted before the next.
pub async fn range(place: Place, range: KeyRange, request: &RangeRequest) -> Result<Response, Status> {
    let (_in_flight, max_bytes) = (place.quota().requests.take(1)?, place.quota().limits.unpaged_list_bytes);
    let (mut share, mut scan) = (place.quota().memory.lists.empty_share(), Scan::new(place, range, request)?);
    let mut kvs = scan.page(MAX_PAGE, max_bytes).await?;
    let mut bytes = size(&kvs);
    while !scan.is_done() && bytes < max_bytes {
        share.grow_to(bytes)?;
        let page =
            scan.page(keys_in(scan.place.quota().page_bytes() / 4 * 3, kvs.len(), bytes), max_bytes - bytes).await?;
        bytes += size(&page);
        kvs.extend(page);
    }
    // A caller that gives a limit can ask for the rest.
    if !scan.is_done() && request.limit <= 0 {
        let advice = "give it a limit, or use RangeStream";
        return Err(
            object::Status::past_limit("the range has too many bytes", "unpagedListBytes", max_bytes, advice).into()
        );
    }
    if bytes <= PIECE_BYTES {
        return grpc::unary(&RangeResponse { kvs, ..scan.summary });
    }
    share.grow_to_most(bytes)?;
    let mut start = Vec::with_capacity(HEADER_BYTES + scan.summary.encoded_len());
    start.put_u8(0);
    start.put_u32((bytes + scan.summary.encoded_len()).try_into().map_err(|_| errors::too_large())?);
    scan.summary.encode_raw(&mut start);
    let pieces =
        runs(kvs, PIECE_BYTES).map(|kvs| Bytes::from(RangeResponse { kvs, ..Default::default() }.encode_to_vec()));
    Ok(limits::hold(grpc::in_pieces([start.into()].into_iter().chain(pieces)), Arc::new(share)))
}

/// Reads one page ahead of the one that is being sent. The last message alone has the header and the count.
pub fn range_stream(place: Place, range: KeyRange, request: &RangeRequest) -> Result<Response, Status> {
    let share = place.quota().list_streams.take(1)?;
    let (sender, mut pages) = mpsc::channel(1);
    let mut scan = Scan::new(place, range, request)?;
    // A task, since a read that waited for a slow caller could hold up others.
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        let (mut limit, memory) = (FIRST_STREAMED_PAGE, scan.place.quota().memory.clone());
        let page_bytes = STREAMED_PAGE_BYTES.min(scan.place.quota().page_bytes() / 2);
        while let Ok(room) = sender.reserve().await {
            let page = scan.page(limit, 4 * STREAMED_PAGE_BYTES).await;
            let page = page.and_then(|kvs| {
                let bytes = size(&kvs);
                limit = keys_in(page_bytes, kvs.len(), bytes);
                Ok((kvs, memory.other.take(bytes)?))
            });
            let is_last = page.is_err() || scan.is_done();
            room.send(page.map(|(kvs, held)| (kvs, held, is_last.then(|| scan.summary.clone()))));
            if is_last {
                return;
            }
        }
    }));
    let pages = stream::poll_fn(move |cx| {
        let _held = (&reader, &share);
        pages.poll_recv(cx)
    });
    let messages = pages.map_ok(|(kvs, held, summary): (_, _, Option<RangeResponse>)| {
        let part = |kvs| RangeResponse { kvs, ..Default::default() };
        let mut parts = Vec::from_iter(runs(kvs, STREAMED_MESSAGE_BYTES).map(part));
        // With the last key, since kube-apiserver stops reading once it has as many as its limit.
        if let Some(summary) = summary {
            let kvs = parts.pop().unwrap_or_default().kvs;
            parts.push(RangeResponse { kvs, ..summary });
        }
        let framed = move |part| {
            let _held = &held;
            frames::frame(&RangeStreamResponse { range_response: Some(part) }).map_err(Status::from)
        };
        stream::iter(parts.into_iter().map(framed))
    });
    Ok(grpc::respond(frames::body(messages.try_flatten().boxed())))
}

/// Each run but the last has just reached `bytes`.
fn runs(kvs: Vec<KeyValue>, bytes: usize) -> impl Iterator<Item = Vec<KeyValue>> + Unpin {
    let mut rest = kvs.into_iter();
    std::iter::from_fn(move || {
        let (mut run, mut filled) = (Vec::new(), 0);
        while filled < bytes
            && let Some(kv) = rest.next()
        {
            filled += kv.key.len() + kv.value.len();
            run.push(kv);
        }
        (!run.is_empty()).then_some(run)
    })
}

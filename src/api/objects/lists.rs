//! List and StreamList: pages that fit a gRPC message.

use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use prost::Message;

use super::documents::Encoding;
use super::options;
use super::proto::{Document, ListRequest, ListResponse, StreamListResponse, UnreadableValue};
use crate::budget::Share;
use crate::control::Control;
use crate::object::{Object, Status};
use crate::registry::view::{Heading, Position, RowObject, Table, View};
use crate::registry::{Registry, ResourceHandler};
use crate::server::deadline::Deadline;
use crate::server::limits;
use crate::store::{Listing, Page, PageLimit, Skipped};

/// gRPC's default limit, less room for the token and the other fields.
pub const MAX_MESSAGE_BYTES: usize = (4 << 20) - (16 << 10);
/// Small, because each stream holds a message in memory.
pub const STREAM_MESSAGE_BYTES: usize = 256 << 10;
/// A size that no page has room for.
const ENDS_THE_PAGE: usize = usize::MAX / 4;
/// The most that a tag and a length add to an item.
pub const ITEM_OVERHEAD: usize = 5;

struct Pager {
    endpoint: ResourceHandler,
    listing: Listing,
    encoding: Encoding,
    view: View,
    limit: Option<usize>,
    /// Not yet sent.
    warnings: Vec<String>,
    buffer: Buffer,
}

/// Counts a page against what all lists may hold. Its start is free, so a small page or a stream's is never cut.
struct Buffer {
    share: Share,
    bytes: usize,
    refusal: Option<Status>,
}

impl Buffer {
    /// The size that an item counts for in its page.
    fn add(&mut self, size: usize) -> usize {
        self.bytes += size;
        self.refusal = self.share.grow_to(self.bytes.saturating_sub(STREAM_MESSAGE_BYTES)).err().map(Status::from);
        if self.refusal.is_some() { ENDS_THE_PAGE } else { size }
    }
}

impl Pager {
    async fn open(registry: &Registry, request: &ListRequest) -> Result<Self, Status> {
        limits::check_selectors(&registry.store.quota().limits, &request.label_selector, &request.field_selector)?;
        let endpoint = registry.endpoint(&request.version, None)?;
        let encoding = Encoding::of(request.format, None, endpoint.form().resource())?;
        let view = options::view(request.view)?;
        let options = options::list(request)?;
        let (mut listing, warnings) =
            (endpoint.list(&options).await?, endpoint.read_warnings(&endpoint.columns(view, "")));
        if request.skip_unreadable {
            listing.skip_unreadable();
        }
        let buffer = Buffer { share: registry.store.quota().memory.lists.empty_share(), bytes: 0, refusal: None };
        Ok(Self { endpoint, listing, encoding, view, limit: options.limit, warnings, buffer })
    }

    async fn next(&mut self, bytes: usize) -> Result<ListResponse, Status> {
        let limit = PageLimit { items: self.limit, bytes };
        self.buffer.bytes = 0;
        let page = match self.view {
            View::Whole | View::Metadata => self.objects(limit).await?,
            View::Table(row_object, heading) => self.table(limit, row_object, heading).await?,
        };
        let (api_version, kind) = self.endpoint.list_type(self.view);
        Ok(ListResponse {
            items: page.items,
            resource_version: page.version.to_string(),
            continue_token: page.continue_token.unwrap_or_default(),
            remaining_item_count: page.remaining.and_then(|count| count.try_into().ok()),
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            warnings: std::mem::take(&mut self.warnings),
            unreadable: page.skipped.into_iter().map(unreadable).collect(),
        })
    }

    async fn objects(&mut self, limit: PageLimit) -> Result<Page<Document>, Status> {
        let (now, mut omission) = (Timestamp::now(), None);
        let render = |object: &Object| {
            omission = omission.take().or_else(|| self.encoding.omission(self.view, object));
            let document = self.encoding.render_view(&self.view.show(object, &[], now), object)?;
            let size = document.encoded_len() + ITEM_OVERHEAD;
            Ok((document, self.buffer.add(size)))
        };
        let page = self.listing.next_page(limit, render).await;
        self.warnings.extend(omission);
        page
    }

    /// A page whose one item holds all its rows.
    async fn table(
        &mut self,
        limit: PageLimit,
        row_object: RowObject,
        heading: Heading,
    ) -> Result<Page<Document>, Status> {
        let (encoding, now) = (self.encoding, Timestamp::now());
        let columns = self.endpoint.columns(self.view, "");
        let table = Table { columns: &columns, row_object, heading };
        let size_of = |text: String| encoding.render(&text.into()).map(|document| document.encoded_len());
        let render = |object: &Object| {
            let row = table.row(object, now);
            // Another encoding is measured at the row's own depth, since YAML indents.
            let size =
                if encoding == Encoding::Json { row.len() + 1 } else { size_of(format!(r#"{{"rows":[{row}]}}"#))? };
            Ok((row, self.buffer.add(size)))
        };
        let bytes = limit.bytes.saturating_sub(size_of(table.text(&Position::default(), &[]))?);
        let Page { items: rows, version, continue_token, remaining, skipped } =
            self.listing.next_page(PageLimit { bytes, ..limit }, render).await?;
        let position = Position { version: Some(version), continue_token: continue_token.as_deref(), remaining };
        let document = encoding.render(&table.text(&position, &rows).into())?;
        Ok(Page { items: vec![document], version, continue_token, remaining, skipped })
    }
}

fn unreadable(Skipped { value, name }: Skipped) -> UnreadableValue {
    let namespace = name.as_ref().and_then(|name| name.namespace.as_ref());
    UnreadableValue {
        key: value.key_text(),
        namespace: namespace.map(|namespace| namespace.as_str().to_owned()).unwrap_or_default(),
        name: name.map(|name| name.name.as_str().to_owned()).unwrap_or_default(),
        resource_version: value.version.to_string(),
        reason: value.why,
    }
}

/// The share stands for the memory of the response.
pub async fn list(control: &Control, request: ListRequest) -> Result<(ListResponse, Share), Status> {
    let (registry, _in_flight) = limits::admit(control, &request.resource).await?;
    let mut pager = Pager::open(&registry, &request).await?;
    if pager.limit.is_some() {
        return Ok((pager.next(MAX_MESSAGE_BYTES).await?, pager.buffer.share));
    }
    let limit = control.limits().unpaged_list_bytes;
    let whole = pager.next(limit).await?;
    match pager.buffer.refusal {
        _ if whole.continue_token.is_empty() => Ok((whole, pager.buffer.share)),
        Some(refusal) if pager.buffer.bytes <= limit => Err(refusal),
        _ => {
            let advice = "give a limit, or use StreamList";
            Err(Status::past_limit("the list has too many bytes", "unpagedListBytes", limit, advice))
        }
    }
}

pub type Pages = BoxStream<'static, Result<StreamListResponse, tonic::Status>>;

/// It lasts as long as its reader likes, so it counts as a stream and not as a request in flight.
pub async fn stream_list(control: &Control, request: ListRequest, deadline: Deadline) -> Result<Pages, Status> {
    let registry = control.registry(&request.resource).await?;
    let place = registry.store.quota().list_streams.take(1)?;
    let pager = Pager::open(&registry, &request).await?;
    let pages = stream::try_unfold(Some((pager, place)), move |state| async move {
        let Some((mut pager, place)) = state else { return Ok(None) };
        let page = deadline.read(pager.next(STREAM_MESSAGE_BYTES)).await?;
        pager.buffer.share.give_back();
        let rest = (!page.continue_token.is_empty()).then_some((pager, place));
        Ok(Some((StreamListResponse { page: Some(page) }, rest)))
    });
    Ok(pages.boxed())
}

//! List and StreamList: pages that fit a gRPC message.

use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;

use super::api::{ListRequest, ListResponse, StreamListResponse};
use super::deadline::Deadline;
use super::documents::Encoding;
use super::options;
use crate::control::Control;
use crate::object::{Object, Status};
use crate::registry::Endpoint;
use crate::store::{Listing, PageLimit};

/// gRPC's default limit, less room for the token and the other fields.
pub const MAX_MESSAGE_BYTES: usize = (4 << 20) - (16 << 10);
/// Small, because each stream holds a message in memory.
pub const STREAM_MESSAGE_BYTES: usize = 256 << 10;
const MAX_UNPAGED_BYTES: usize = 256 << 20;
/// The most that a tag and a length add to an item.
pub const ITEM_OVERHEAD: usize = 5;

struct Pager {
    endpoint: Endpoint,
    listing: Listing,
    encoding: Encoding,
    limit: Option<usize>,
}

impl Pager {
    async fn open(control: &Control, request: &ListRequest) -> Result<Self, Status> {
        let endpoint = control.registry(&request.resource).await?.endpoint(&request.version, None)?;
        let encoding = Encoding::of(request.format, None)?;
        options::whole_objects_only(request.view)?;
        let options = options::list(request)?;
        Ok(Self { listing: endpoint.list(&options).await?, endpoint, encoding, limit: options.limit })
    }

    async fn next(&mut self, bytes: usize) -> Result<ListResponse, Status> {
        let render = |object: &Object| {
            let document = self.encoding.render(object.json())?;
            let size = document.encoded_len() + ITEM_OVERHEAD;
            Ok((document, size))
        };
        let page = self.listing.next_page(PageLimit { items: self.limit, bytes }, render).await?;
        let form = self.endpoint.form();
        Ok(ListResponse {
            items: page.items,
            resource_version: page.version.to_string(),
            continue_token: page.continue_token.unwrap_or_default(),
            remaining_item_count: page.remaining.and_then(|count| count.try_into().ok()),
            api_version: form.api_version().to_owned(),
            kind: form.resource().list_kind.clone(),
            warnings: Vec::new(),
        })
    }
}

pub async fn list(control: &Control, request: ListRequest) -> Result<ListResponse, Status> {
    let mut pager = Pager::open(control, &request).await?;
    if pager.limit.is_some() {
        return pager.next(MAX_MESSAGE_BYTES).await;
    }
    let whole = pager.next(MAX_UNPAGED_BYTES).await?;
    if !whole.continue_token.is_empty() {
        let message = format!("the list has more than {MAX_UNPAGED_BYTES} bytes; give a limit, or use StreamList");
        return Err(Status::too_large(message));
    }
    Ok(whole)
}

pub type Pages = BoxStream<'static, Result<StreamListResponse, tonic::Status>>;

pub async fn stream_list(control: &Control, request: ListRequest, deadline: Deadline) -> Result<Pages, Status> {
    let pages = stream::try_unfold(Some(Pager::open(control, &request).await?), move |pager| async move {
        let Some(mut pager) = pager else { return Ok(None) };
        let page = deadline.read(pager.next(STREAM_MESSAGE_BYTES)).await?;
        let rest = (!page.continue_token.is_empty()).then_some(pager);
        Ok(Some((StreamListResponse { page: Some(page) }, rest)))
    });
    Ok(pages.boxed())
}

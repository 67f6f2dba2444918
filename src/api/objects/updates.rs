//! GuaranteedUpdate, and the conversation of GuaranteedUpdateStream.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Streaming};

use super::documents::{self, Encoding};
use super::options;
use super::proto::guaranteed_update_request::Change as WireChange;
use super::proto::guaranteed_update_stream_request::{Step as Said, Verdict};
use super::proto::guaranteed_update_stream_response::{Current, Review as WireReview, Step as Answer};
use super::proto::{
    GuaranteedUpdateRequest, GuaranteedUpdateResponse, GuaranteedUpdateStreamRequest, GuaranteedUpdateStreamResponse,
};
use crate::budget::{Pool, Share};
use crate::control::Control;
use crate::object::json::Weight;
use crate::object::{Limits, Object, Reason, Status};
use crate::offload::{self, Work};
use crate::registry::{Address, Caller, Change, Input, Registry, Review, view::View};
use crate::server::access::CallContext;
use crate::server::deadline::Deadline;
use crate::server::{errors, limits, target};
use crate::store::{Footprint, Ttl};

/// A change with a larger tree waits for its turn as text.
const SMALL_TREE_BYTES: usize = 32 << 10;

pub async fn update(
    control: &Control,
    mut request: GuaranteedUpdateRequest,
    context: Option<Arc<CallContext>>,
    mut conversation: Option<&mut Conversation>,
) -> Result<GuaranteedUpdateResponse, Status> {
    let (registry, in_flight) = limits::admit(control, &request.resource).await?;
    let _in_flight = match &mut conversation {
        Some(conversation) => conversation.in_flight.replace(in_flight),
        None => Some(in_flight),
    };
    let footprint = Footprint::new(control.memory());
    if registry.resource.allows_create_on_update() && matches!(request.change, Some(WireChange::Replace(_))) {
        request.allow_create |= context.is_none_or(|context| context.may_create());
    }
    let options = options::update(&mut request, footprint.clone())?;
    if request.review && conversation.is_none() {
        return Err(Status::bad_request("`review` needs GuaranteedUpdateStream; nothing was written"));
    }
    let (sent, field, wrap): (_, _, fn(Input) -> Change) = match request.change {
        None => (None, "", Change::Replace),
        Some(WireChange::Replace(document)) => (Some(document), "replace", Change::Replace),
        Some(WireChange::MergePatch(document)) => (Some(document), "merge_patch", Change::MergePatch),
        Some(WireChange::JsonPatch(document)) => (Some(document), "json_patch", Change::JsonPatch),
        Some(WireChange::StrategicMergePatch(document)) => {
            (Some(document), "strategic_merge_patch", Change::StrategicMergePatch)
        }
        Some(WireChange::Apply(document)) => (Some(document), "apply", Change::Apply),
    };
    let encoding = Encoding::of(request.format, sent.as_ref(), &registry.resource)?;
    let address = Address { namespace: &request.namespace, name: &request.name, subresource: &request.subresource };
    let weight = documents::before_writing(sent.as_ref()).await;
    if limits::check_dense(&registry, weight, 0).is_err() {
        Box::pin(check_dense_change(&registry, address, weight)).await?;
    }
    let takes_turns = weight.tree > SMALL_TREE_BYTES && conversation.is_none() && !options.write.dry_run;
    let line = takes_turns.then(|| {
        let key = format!("{}/{}/{}", registry.resource.name, address.namespace, address.name);
        (registry.store.quota(), Bytes::from(key))
    });
    let _turn = match &line {
        Some((quota, key)) => Some(quota.unread_updates.turn(key, quota.limits.updates_per_object).await?),
        None => None,
    };
    footprint.count_sent(weight)?;
    let change = sent.map(|sent| documents::read(Some(sent), field).map(wrap)).transpose()?;
    if let Some(Change::JsonPatch(patch)) = &change {
        limits::check_patch(control.limits(), patch)?;
        // Each copy can double the object.
        if patch.value.as_array().into_iter().flatten().any(|operation| operation["op"] == "copy") {
            offload::checkpoint(Work::Unknown).await;
        }
    }
    let whole = match &change {
        Some(Change::Replace(input) | Change::Apply(input)) => Some(input),
        None if conversation.is_none() => {
            return Err(Status::bad_request(
                "give one of `replace`, `merge_patch`, `json_patch`, `strategic_merge_patch` and `apply`",
            ));
        }
        _ => None,
    };
    let endpoint = registry.endpoint(&request.version, whole)?;
    let caller = conversation.as_mut().map(|conversation| {
        (conversation.encoding, conversation.wants_review) = (encoding, request.review);
        conversation.write = Some((registry.clone(), footprint));
        conversation.change_bytes = change.as_ref().map_or(0, |change| change.input().footprint());
        &mut **conversation as &mut dyn Caller
    });
    let written = endpoint.update(address, change, caller, &options).await?;
    Ok(GuaranteedUpdateResponse {
        object: Some(encoding.render_written(&written.object)),
        created: written.created,
        deleted: written.deleted,
        warnings: written.warnings.into_iter().chain(encoding.omission(View::Whole, &written.object)).collect(),
    })
}

/// A change may be larger than the limit by as much as it takes away.
async fn check_dense_change(registry: &Registry, address: Address<'_>, weight: Weight) -> Result<(), Status> {
    let current = registry.endpoint("", None)?.get(Address { subresource: "", ..address }, "").await;
    match current {
        Err(error) if error.reason != Reason::NotFound => Err(error),
        current => limits::check_dense(registry, weight, current.map_or(0, |current| current.json().len())),
    }
}

pub type Answers = BoxStream<'static, Result<GuaranteedUpdateStreamResponse, tonic::Status>>;

pub struct Conversation {
    incoming: Streaming<GuaranteedUpdateStreamRequest>,
    outgoing: mpsc::Sender<Result<Answer, Status>>,
    context: Option<Arc<CallContext>>,
    encoding: Encoding,
    wants_review: bool,
    /// Given back while it waits for its caller, so that slow callers cannot fill a cluster's allowance.
    in_flight: Option<Share>,
    /// Once the update has begun.
    write: Option<(Arc<Registry>, Footprint)>,
    idle_streams: Arc<Pool>,
    idle_bytes: Arc<Pool>,
    /// The memory of the change that came with `start`, which is kept for the next attempt.
    change_bytes: usize,
    limits: Limits,
}

/// The update runs inside the response stream, so that a cancelled call drops it.
pub fn converse(
    control: Arc<Control>,
    idle_streams: Arc<Pool>,
    request: Request<Streaming<GuaranteedUpdateStreamRequest>>,
) -> Answers {
    let (deadline, context) = (Deadline::of(&request), CallContext::of(&request));
    let (outgoing, answers) = mpsc::channel(1);
    let mut conversation = Conversation {
        incoming: request.into_inner(),
        outgoing,
        context,
        encoding: Encoding::Json,
        wants_review: false,
        in_flight: None,
        write: None,
        idle_streams,
        idle_bytes: control.memory().updates.clone(),
        change_bytes: 0,
        limits: *control.limits(),
    };
    let work = async move {
        let result = deadline.write(conversation.run(&control)).await;
        (conversation.in_flight, conversation.write) = (None, None);
        let _ = conversation.outgoing.send(result.map(Answer::Result)).await;
        None
    };
    let answers = stream::select(ReceiverStream::new(answers), stream::once(work).filter_map(std::future::ready));
    answers.map(|answer| Ok(GuaranteedUpdateStreamResponse { step: Some(answer?) })).boxed()
}

impl Conversation {
    async fn run(&mut self, control: &Control) -> Result<GuaranteedUpdateResponse, Status> {
        match self.exchange(None, 0).await? {
            Said::Start(start) if start.change.is_none() || start.review => {
                update(control, start, self.context.clone(), Some(self)).await
            }
            Said::Start(_) => Err(Status::bad_request(
                "`start` takes a change only with `review`: otherwise each proposal brings one",
            )),
            Said::Proposal(_) | Said::Verdict(_) => Err(Status::bad_request("the first message must be `start`")),
        }
    }

    /// Asks, if there is a question, and waits for the caller.
    async fn exchange(&mut self, question: Option<Answer>, held_bytes: usize) -> Result<Said, Status> {
        let (_idle, patience) = (self.idle_streams.take(1)?, self.limits.update_stream_idle_timeout);
        let held_bytes = held_bytes + self.change_bytes + question.as_ref().map_or(0, Answer::encoded_len);
        self.write.iter().for_each(|(_, footprint)| footprint.give_back());
        let mut bytes = self.idle_bytes.empty_share();
        bytes.grow_to_most(held_bytes)?;
        self.in_flight.iter_mut().for_each(Share::give_back);
        let answer = async {
            if let Some(question) = question {
                let _ = self.outgoing.send(Ok(question)).await;
            }
            self.hear().await
        };
        let silent =
            |_| Status::tardy("the update stream's next message did not come", "updateStreamIdleTimeout", patience);
        let said = tokio::time::timeout(patience, answer).await.map_err(silent)??;
        self.in_flight.iter_mut().try_for_each(|share| share.grow_to(1))?;
        Ok(said)
    }

    async fn hear(&mut self) -> Result<Said, Status> {
        let message = self.incoming.message().await.map_err(|error| errors::of_unread_message(&error))?;
        let message = message
            .ok_or_else(|| Status::bad_request("the stream ended before the update did; nothing was written"))?;
        message.step.ok_or_else(|| Status::bad_request("a message of the stream is empty"))
    }
}

#[async_trait]
impl Caller for Conversation {
    async fn propose(&mut self, current: Option<&Object>, held_bytes: usize) -> Result<(Input, Option<Ttl>), Status> {
        let object = current.map(|current| self.encoding.render_object(current)).transpose()?;
        match self.exchange(Some(Answer::Current(Current { object })), held_bytes).await? {
            Said::Proposal(proposal) => {
                let ttl = target::ttl(proposal.ttl)?;
                if let (Some(Ttl::After(lifetime)), Some(context)) = (ttl, &self.context) {
                    context.allow_lifetime(lifetime)?;
                }
                if let Some((registry, footprint)) = &self.write {
                    let weight = documents::before_writing(proposal.object.as_ref()).await;
                    limits::check_dense(registry, weight, current.map_or(0, |current| current.json().len()))?;
                    footprint.count_sent(weight)?;
                }
                Ok((documents::read(proposal.object, "proposal.object")?, ttl))
            }
            Said::Start(_) | Said::Verdict(_) => {
                Err(Status::bad_request("`current` must be answered with a `proposal`"))
            }
        }
    }

    fn wants_review(&self) -> bool {
        self.wants_review
    }

    async fn review(&mut self, Review { old, new, removes }: Review, held_bytes: usize) -> Result<Vec<String>, Status> {
        let old_object = old.map(|old| self.encoding.render_object(&old)).transpose()?;
        let review = WireReview { old_object, object: Some(self.encoding.render(new.json())?), removes };
        drop(new);
        match self.exchange(Some(Answer::Review(review)), held_bytes).await? {
            Said::Verdict(verdict) if verdict.allowed => {
                self.write.iter().try_for_each(|(_, footprint)| footprint.take_back())?;
                Ok(verdict.warnings)
            }
            Said::Verdict(verdict) => Err(refusal(&verdict)),
            Said::Start(_) | Said::Proposal(_) => {
                Err(Status::bad_request("`review` must be answered with a `verdict`"))
            }
        }
    }
}

fn refusal(verdict: &Verdict) -> Status {
    let reason = match verdict.reason.as_str() {
        "Invalid" => Reason::Invalid,
        "BadRequest" => Reason::BadRequest,
        "Conflict" => Reason::Conflict,
        _ => Reason::Forbidden,
    };
    Status::new(reason, if verdict.message.is_empty() { "the caller refused the update" } else { &verdict.message })
}

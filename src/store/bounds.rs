//! The limits on what is written. An object that is past one already may stay so, and can always be deleted.

use super::place::Stored;
use crate::codec::{Content, Draft};
use crate::object::json::{self, Map};
use crate::object::{Limits, Object, Status, meta};

/// What a write may add to a terminating object of any size, so that its finalizers can report and leave.
const FINALIZING_BYTES: usize = 8 << 10;

pub fn check_size(limits: &Limits, draft: &Draft, current: Option<&Stored>) -> Result<(), Status> {
    let (size, limit) = (draft.size(), limits.object_bytes);
    if size <= limit || current.is_some_and(|stored| is_excused(draft, &stored.decoded.object)) {
        return Ok(());
    }
    let advice = "make it smaller, or split it into several";
    Err(Status::past_limit(format_args!("the object has {size} bytes"), "objectBytes", limit, advice))
}

fn is_excused(draft: &Draft, before: &Object) -> bool {
    // The stored size is not kept, and YAML is longer than JSON.
    let size = draft.size().min(draft.as_read(None).json().len());
    let growth = size.saturating_sub(before.json().len());
    let is_marking = || before.tree().is_ok_and(|tree| !meta::is_terminating(&tree));
    growth == 0 || draft.is_terminating() && (growth <= FINALIZING_BYTES || is_marking())
}

/// `before` is the object that is replaced, in each form that `content` may have been made from.
pub fn check_depth(limits: &Limits, content: &Content, before: [Option<&Object>; 2]) -> Result<(), Status> {
    let limit = limits.nesting_depth;
    // The parsers and the codec hold everything to this one.
    if limit >= json::MAX_DEPTH {
        return Ok(());
    }
    let depth = match content {
        Content::Tree(tree) => depth_of(tree),
        Content::Verbatim(text) => json::parse(text.as_bytes()).map_or(0, |it| it.as_object().map_or(0, depth_of)),
    };
    let was_as_deep = |object: &Object| object.tree().is_ok_and(|tree| depth_of(&tree) >= depth);
    if depth <= limit || before.into_iter().flatten().any(was_as_deep) {
        return Ok(());
    }
    Err(Status::bad_request(format_args!(
        "the object is nested {depth} levels deep; the limit is {limit} (limits.nestingDepth): flatten it"
    )))
}

/// Leaves out the metadata, whose managed fields are the server's doing and deeper than what they describe.
fn depth_of(tree: &Map) -> usize {
    let members = tree.iter().filter(|(name, _)| *name != "metadata");
    1 + members.map(|(_, member)| json::depth(member)).max().unwrap_or(0)
}

//! What a request is about, read from its bytes by the rules by which its handler will read them. Documents are skipped.

use std::time::Duration;

use bytes::Buf;
use prost::encoding::{self, DecodeContext, WireType};
use prost_types::FileDescriptorSet;

use crate::object::Status;
use crate::store::Ttl;

/// Well below the longest lease that etcd grants.
pub const MAX_TTL: Duration = Duration::from_secs(100 * 365 * 86_400);

/// An empty part was not given. All of it is the caller's text, unchecked and of any length.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub cluster: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub subresource: String,
    pub change: Change,
    pub allow_create: bool,
    pub remove_unreadable: bool,
    pub return_items: bool,
    pub dry_run: bool,
    pub prefix: String,
    pub resource_prefix: String,
    pub ttl: prost_types::Duration,
    /// Of a write through etcd's API, which knows no names.
    pub key: String,
    pub operation: &'static str,
}

impl Target {
    /// After how long the write would have its object removed. The handler refuses a TTL that is out of range.
    pub fn lifetime(&self) -> Option<Duration> {
        match ttl(Some(self.ttl)).ok()?? {
            Ttl::After(lifetime) => Some(lifetime),
            Ttl::OfRoute | Ttl::Never => None,
        }
    }
}

pub fn ttl(given: Option<prost_types::Duration>) -> Result<Option<Ttl>, Status> {
    let read = |given| match Duration::try_from(given) {
        Ok(Duration::ZERO) => Ok(Ttl::Never),
        Ok(duration) if duration <= MAX_TTL => Ok(Ttl::After(duration)),
        _ => Err(Status::bad_request("`ttl` must be from zero to a hundred years")),
    };
    given.map(read).transpose()
}

/// Where an object is, or says that it belongs.
#[derive(Clone)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Change {
    #[default]
    Replace,
    Patch,
    Apply,
}

/// The fields of a message that bear on its target, by number.
pub struct Layout(Vec<(u32, Part)>);

enum Part {
    Text(fn(&mut Target) -> &mut String),
    Flag(fn(&mut Target) -> &mut bool),
    Ttl,
    Change(Change),
    Message(Layout),
    /// A message in a `oneof`. What a second one does to the first depends on what lies between, so there may be none.
    Choice(Layout),
}

impl Layout {
    /// Goes by the fields' names, which mean the same in every request.
    pub fn of(type_name: &str, descriptors: &FileDescriptorSet) -> Self {
        let (package, name) = type_name.trim_start_matches('.').rsplit_once('.').unwrap_or_default();
        let files = descriptors.file.iter().filter(|file| file.package() == package);
        let message = files.flat_map(|file| &file.message_type).find(|message| message.name() == name);
        let parts = message.into_iter().flat_map(|message| &message.field).filter_map(|field| {
            let part = match field.name() {
                "cluster" => Part::Text(|it| &mut it.cluster),
                "resource" => Part::Text(|it| &mut it.resource),
                "namespace" => Part::Text(|it| &mut it.namespace),
                "name" => Part::Text(|it| &mut it.name),
                "subresource" => Part::Text(|it| &mut it.subresource),
                "prefix" => Part::Text(|it| &mut it.prefix),
                "resource_prefix" => Part::Text(|it| &mut it.resource_prefix),
                "allow_create" => Part::Flag(|it| &mut it.allow_create),
                "remove_unreadable" => Part::Flag(|it| &mut it.remove_unreadable),
                "return_items" => Part::Flag(|it| &mut it.return_items),
                "dry_run" => Part::Flag(|it| &mut it.dry_run),
                "ttl" => Part::Ttl,
                "replace" => Part::Change(Change::Replace),
                "merge_patch" | "json_patch" | "strategic_merge_patch" => Part::Change(Change::Patch),
                "apply" => Part::Change(Change::Apply),
                "list" | "options" => Part::Message(Self::of(field.type_name(), descriptors)),
                "start" => Part::Choice(Self::of(field.type_name(), descriptors)),
                _ => return None,
            };
            Some((field.number().try_into().ok()?, part))
        });
        Self(parts.collect())
    }

    /// Reads `length` bytes. As in protobuf, the last of a repeated field wins, and repeated messages merge.
    pub fn read(&self, bytes: &mut impl Buf, length: u64, target: &mut Target) -> Option<()> {
        let rest = bytes.remaining().checked_sub(length.try_into().ok()?)?;
        let mut has_chosen = false;
        while bytes.remaining() > rest {
            let ((number, wire_type), context) = (encoding::decode_key(bytes).ok()?, DecodeContext::default());
            let part = self.0.iter().find(|(known, _)| *known == number).map(|(_, part)| part);
            match part {
                Some(Part::Text(slot)) => encoding::string::merge(wire_type, slot(target), bytes, context).ok()?,
                Some(Part::Flag(slot)) => encoding::bool::merge(wire_type, slot(target), bytes, context).ok()?,
                Some(Part::Ttl) => encoding::message::merge(wire_type, &mut target.ttl, bytes, context).ok()?,
                Some(Part::Change(change)) => {
                    target.change = *change;
                    encoding::skip_field(wire_type, number, bytes, context).ok()?;
                }
                Some(Part::Message(inner) | Part::Choice(inner)) => {
                    let is_second = matches!(part, Some(Part::Choice(_))) && std::mem::replace(&mut has_chosen, true);
                    if is_second || wire_type != WireType::LengthDelimited {
                        return None;
                    }
                    let length = encoding::decode_varint(bytes).ok()?;
                    inner.read(bytes, length, target)?;
                }
                None => encoding::skip_field(wire_type, number, bytes, context).ok()?,
            }
        }
        (bytes.remaining() == rest).then_some(())
    }
}

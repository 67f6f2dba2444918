//! The protobuf messages of the built-in kinds, and the JSON that each stands for.

mod schemas;
mod table;
#[cfg(test)]
mod tests;

pub use schemas::schema_of;
pub use table::{message_named, message_of};

pub const TYPE_MEMBERS: [&str; 2] = ["apiVersion", "kind"];

#[derive(Debug)]
pub struct Message {
    /// In the order of their numbers. There are at most 128, and no message contains itself at any depth.
    pub fields: Box<[Field]>,
    /// Its JSON may have `apiVersion` and `kind`, for which it has no field.
    pub is_typed: bool,
    pub is_atomic: bool,
}

#[derive(Debug)]
pub struct Field {
    pub number: u32,
    /// The JSON member.
    pub name: &'static str,
    pub shape: Shape,
    pub element: Element,
    /// JSON leaves the member out when it is empty, or for `Shape::Optional`, when it is absent.
    pub omits_empty: bool,
    /// An earlier release has the message without it, so it is left out where it is absent, whatever its shape.
    pub is_added: bool,
    /// The words that apply, strategic merge and defaulting need.
    pub markers: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Written even when it is empty.
    Plain,
    Optional,
    List,
    Map,
    /// A message whose members JSON has among those of its holder.
    Inline,
}

#[derive(Clone, Copy, Debug)]
pub enum Element {
    String,
    Bytes,
    Bool,
    Int32,
    Int64,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// A RawExtension: any JSON, kept as text.
    Raw,
    FieldsV1,
    /// A list of strings that is a message of its own.
    Strings,
    Message(MessageId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageId(usize);

impl Message {
    /// The field of a JSON member, which may be in an inlined message.
    pub fn member(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find_map(|field| match field.inlined() {
            Some(inlined) => inlined.member(name),
            None => (field.name == name).then_some(field),
        })
    }
}

impl Field {
    /// The value of the marker `<name>=<value>`.
    pub fn marker(&self, name: &str) -> Option<&'static str> {
        self.markers.split(' ').find_map(|marker| marker.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn inlined(&self) -> Option<&'static Message> {
        match (self.shape, self.element) {
            (Shape::Inline, Element::Message(id)) => Some(id.message()),
            _ => None,
        }
    }
}

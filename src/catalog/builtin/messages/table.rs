//! Reads `table.txt`: an index at first use, and each message when it is first needed.
//!
//! Blank lines part the blocks. The first names the format. The second has a line `API-VERSION KIND MESSAGE` for each
//! kind. Each of the others is a message: `NAME [typed] [atomic]`, then `NUMBER MEMBER TYPE [omit] [MARKER]... [added]` for each
//! field. A type may begin with `*`, `[]` or `{}`, and the member `-` is inlined. Kinds and messages are sorted.
//! The table is compiled in and a test reads all of it, so a flaw in it is a bug and panics.

use std::sync::{LazyLock, OnceLock};

use super::{Element, Field, Message, MessageId, Shape};

const FORMAT: &str = "format 1";

type ApiVersionAndKind = (&'static str, &'static str);

pub(super) struct Table {
    pub kinds: Box<[(ApiVersionAndKind, MessageId)]>,
    blocks: Box<[Block]>,
}

struct Block {
    name: &'static str,
    text: &'static str,
    message: OnceLock<Message>,
}

pub(super) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut parts = include_str!("table.txt").split("\n\n");
    assert_eq!(parts.next().and_then(|head| head.lines().next()), Some(FORMAT), "the message table's format");
    let kinds = parts.next().unwrap_or_default();
    let block = |text: &'static str| Block {
        name: text.split([' ', '\n']).next().unwrap_or_default(),
        text,
        message: OnceLock::new(),
    };
    let blocks: Box<[Block]> = parts.map(block).collect();
    let kind = |line| {
        let (api_version, rest) = first_word(line);
        let (kind, message) = first_word(rest);
        ((api_version, kind), find(&blocks, message))
    };
    Table { kinds: kinds.lines().map(kind).collect(), blocks }
});

pub fn message_of(api_version: &str, kind: &str) -> Option<MessageId> {
    let at = TABLE.kinds.binary_search_by(|(other, _)| other.cmp(&(api_version, kind))).ok()?;
    Some(TABLE.kinds[at].1)
}

pub fn message_named(name: &str) -> Option<MessageId> {
    TABLE.blocks.binary_search_by(|block| block.name.cmp(name)).ok().map(MessageId)
}

impl MessageId {
    /// `<package>.<version>.<type>`.
    pub fn name(self) -> &'static str {
        TABLE.blocks[self.0].name
    }

    pub fn message(self) -> &'static Message {
        let block = &TABLE.blocks[self.0];
        block.message.get_or_init(|| {
            let mut lines = block.text.lines();
            let head = lines.next().unwrap_or_default();
            Message {
                fields: lines.map(field).collect(),
                is_typed: head.contains(" typed"),
                is_atomic: head.contains(" atomic"),
            }
        })
    }
}

fn find(blocks: &[Block], name: &str) -> MessageId {
    MessageId(blocks.binary_search_by(|block| block.name.cmp(name)).expect("the table has each message that it names"))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

fn field(line: &'static str) -> Field {
    let (number, rest) = first_word(line);
    let (name, rest) = first_word(rest);
    let (kind, markers) = first_word(rest);
    let (shape, element) = [("*", Shape::Optional), ("[]", Shape::List), ("{}", Shape::Map)]
        .into_iter()
        .find_map(|(prefix, shape)| Some((shape, kind.strip_prefix(prefix)?)))
        .unwrap_or((if name == "-" { Shape::Inline } else { Shape::Plain }, kind));
    let element = match element {
        "string" => Element::String,
        "bytes" => Element::Bytes,
        "bool" => Element::Bool,
        "int32" => Element::Int32,
        "int64" => Element::Int64,
        "time" => Element::Time,
        "microtime" => Element::MicroTime,
        "quantity" => Element::Quantity,
        "intorstring" => Element::IntOrString,
        "raw" => Element::Raw,
        "fieldsv1" => Element::FieldsV1,
        "strings" => Element::Strings,
        message => Element::Message(find(&TABLE.blocks, message)),
    };
    let number = number.parse().expect("a field's line begins with its number");
    Field {
        number,
        name,
        shape,
        element,
        omits_empty: first_word(markers).0 == "omit",
        is_added: markers.ends_with("added"),
        markers,
    }
}

//! libyaml's events. kubectl's parser descends from libyaml, and the parsers of YAML 1.2 refuse some of what it reads.

#![expect(unsafe_code, reason = "libyaml-safer panics on `[!a, b]`, and the crate libyaml gives no lines")]

use std::ffi::CStr;
use std::mem::MaybeUninit;

use libyaml_rs as libyaml;

use super::Error;

pub enum Event {
    Alias(String),
    Scalar {
        anchor: Option<String>,
        tag: Option<String>,
        text: String,
        is_plain: bool,
    },
    SequenceStart {
        anchor: Option<String>,
    },
    MappingStart {
        anchor: Option<String>,
    },
    /// Of a sequence or a mapping.
    End,
    /// The start of the stream, or the start or the end of a document.
    Boundary,
    StreamEnd,
}

pub struct Parser<'a> {
    /// It points to itself and into `text`, so it is never moved, and reached only through this.
    raw: *mut libyaml::yaml_parser_t,
    text: &'a str,
    lines_before: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, lines_before: usize) -> Self {
        let raw = Box::into_raw(Box::<libyaml::yaml_parser_t>::new_uninit()).cast();
        // SAFETY: `raw` has room for a parser, which the first call fills in. `text` outlives it.
        unsafe {
            assert!(libyaml::yaml_parser_initialize(raw).ok, "only a lack of memory fails this");
            libyaml::yaml_parser_set_encoding(raw, libyaml::YAML_UTF8_ENCODING);
            libyaml::yaml_parser_set_input_string(raw, text.as_ptr(), text.len() as u64);
        }
        Self { raw, text, lines_before }
    }

    /// With its line. After an error or the end, it gives the end.
    pub fn next(&mut self) -> Result<(Event, usize), Error> {
        let mut event = MaybeUninit::<libyaml::yaml_event_t>::uninit();
        // SAFETY: the parser is live. A call that succeeds fills in the event, whose texts are copied before it is deleted.
        unsafe {
            if !libyaml::yaml_parser_parse(self.raw, event.as_mut_ptr()).ok {
                return Err(self.error());
            }
            let found = (copy(event.assume_init_ref()), self.line(event.assume_init_ref().start_mark));
            libyaml::yaml_event_delete(event.as_mut_ptr());
            Ok(found)
        }
    }

    fn line(&self, mark: libyaml::yaml_mark_t) -> usize {
        self.lines_before + mark.line as usize + 1
    }

    fn error(&self) -> Error {
        // SAFETY: the parser is live, and its two texts are null or constants.
        let (parser, [problem, context]) = unsafe {
            let parser = &*self.raw;
            (parser, [parser.problem, parser.context].map(|it| text(it.cast())))
        };
        let problem = problem.unwrap_or_default();
        if parser.error == libyaml::YAML_READER_ERROR {
            let read = self.text.bytes().take(parser.problem_offset as usize);
            return Error::new(self.lines_before + read.filter(|&byte| byte == b'\n').count() + 1, problem);
        }
        let (line, start) = (self.line(parser.problem_mark), self.line(parser.context_mark));
        match context {
            Some(context) if start != line => {
                Error::new(line, format!("{problem} {context} that starts on line {start}"))
            }
            Some(context) => Error::new(line, format!("{problem} {context}")),
            None => Error::new(line, problem),
        }
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: it is live, and came from a box of this layout.
        unsafe {
            libyaml::yaml_parser_delete(self.raw);
            drop(Box::from_raw(self.raw.cast::<MaybeUninit<libyaml::yaml_parser_t>>()));
        }
    }
}

/// # Safety
///
/// The event is as the parser made it.
unsafe fn copy(event: &libyaml::yaml_event_t) -> Event {
    // SAFETY: the type says which member of the union is filled in. A scalar's value is never null.
    unsafe {
        match event.type_ {
            libyaml::YAML_ALIAS_EVENT => Event::Alias(text(event.data.alias.anchor).unwrap_or_default()),
            libyaml::YAML_SCALAR_EVENT => {
                let scalar = event.data.scalar;
                Event::Scalar {
                    anchor: text(scalar.anchor),
                    tag: text(scalar.tag),
                    text: String::from_utf8_lossy(std::slice::from_raw_parts(scalar.value, scalar.length as usize))
                        .into_owned(),
                    is_plain: scalar.style == libyaml::YAML_PLAIN_SCALAR_STYLE,
                }
            }
            libyaml::YAML_SEQUENCE_START_EVENT => {
                Event::SequenceStart { anchor: text(event.data.sequence_start.anchor) }
            }
            libyaml::YAML_MAPPING_START_EVENT => Event::MappingStart { anchor: text(event.data.mapping_start.anchor) },
            libyaml::YAML_SEQUENCE_END_EVENT | libyaml::YAML_MAPPING_END_EVENT => Event::End,
            libyaml::YAML_STREAM_END_EVENT | libyaml::YAML_NO_EVENT => Event::StreamEnd,
            _ => Event::Boundary,
        }
    }
}

/// # Safety
///
/// It is null, or points to bytes that end in a zero.
unsafe fn text(start: *const u8) -> Option<String> {
    // SAFETY: the caller says so.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start.cast()) }.to_string_lossy().into_owned())
}

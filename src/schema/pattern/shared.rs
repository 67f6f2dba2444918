//! The `pattern` of a schema: checked at load, compiled on first use, and shared by all schemas that have it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use regex::Regex;

use super::translate::translate;
use super::{MAX_DECLARED_BYTES, compile_within};

/// Up to this size, and without Unicode classes, an expression that parses is sure to compile.
const SMALL_SIZE: usize = 4000;

static IN_USE: Mutex<BTreeMap<Box<str>, Weak<Pattern>>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub struct Pattern {
    source: Box<str>,
    compiled: OnceLock<Option<Regex>>,
}

impl Pattern {
    pub fn shared(source: &str) -> Result<Arc<Self>, String> {
        let known = IN_USE.lock().get(source).and_then(Weak::upgrade);
        if let Some(known) = known {
            return Ok(known);
        }
        let translation = translate(source)?;
        let is_small = translation.size <= SMALL_SIZE && !source.contains("\\p") && !source.contains("\\P");
        let compiled = if is_small && regex_syntax::parse(&translation.text).is_ok() {
            OnceLock::new()
        } else {
            Some(compile_within(source, MAX_DECLARED_BYTES)?).into()
        };
        let pattern = Arc::new(Self { source: source.into(), compiled });
        IN_USE.lock().insert(source.into(), Arc::downgrade(&pattern));
        Ok(pattern)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_some_and(|it| it.is_match(text))
    }

    pub fn regex(&self) -> Option<&Regex> {
        self.compiled.get_or_init(|| compile_within(&self.source, MAX_DECLARED_BYTES).ok()).as_ref()
    }
}

impl Drop for Pattern {
    fn drop(&mut self) {
        let mut in_use = IN_USE.lock();
        if in_use.get(&self.source).is_some_and(|entry| entry.strong_count() == 0) {
            in_use.remove(&self.source);
        }
    }
}

//! The parameters of a request, read as kube-apiserver reads them.

use std::time::Duration;

use crate::api::{FieldValidation, ResourceVersionMatch};
use crate::object::status::excerpt;
use crate::object::{Cause, CauseReason, Status};
use crate::schema::formats::go_duration;

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn of(uri: &http::Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// Empty if it is absent.
    pub fn text(&self, name: &'static str) -> String {
        self.all(name).next().unwrap_or_default().to_owned()
    }

    pub fn flag(&self, name: &'static str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// Zero if it is absent.
    pub fn number(&self, name: &'static str) -> Result<i64, Status> {
        let given = self.all(name).next().filter(|value| !value.is_empty()).unwrap_or("0");
        given.parse().map_err(|_| malformed(name, given, "a whole number"))
    }

    /// `None` if there is no end.
    pub fn timeout(&self) -> Result<Option<Duration>, Status> {
        let nanos = match (self.number("timeoutSeconds")?, self.text("timeout")) {
            (0, text) if text.is_empty() => 0,
            (0, text) => go_duration(&text).ok_or_else(|| malformed("timeout", &text, "a duration, such as 30s"))?,
            (seconds, _) => seconds.saturating_mul(1_000_000_000),
        };
        Ok((nanos > 0).then(|| Duration::from_nanos(nanos.unsigned_abs())))
    }

    /// Like those that follow, it is given the kind of the verb's options, for its error.
    pub fn dry_run(&self, kind: &str) -> Result<bool, Status> {
        self.all("dryRun").try_fold(false, |_, word| choose(kind, "dryRun", word, &[("All", true)]))
    }

    pub fn field_validation(&self, kind: &str) -> Result<FieldValidation, Status> {
        use FieldValidation::{Ignore, Strict, Unspecified};
        let choices = [("", Unspecified), ("Ignore", Ignore), ("Strict", Strict), ("Warn", Unspecified)];
        choose(kind, "fieldValidation", &self.text("fieldValidation"), &choices)
    }

    pub fn version_match(&self, kind: &str) -> Result<ResourceVersionMatch, Status> {
        use ResourceVersionMatch::{Exact, NotOlderThan, Unspecified};
        let choices = [("", Unspecified), ("Exact", Exact), ("NotOlderThan", NotOlderThan)];
        choose(kind, "resourceVersionMatch", &self.text("resourceVersionMatch"), &choices)
    }

    /// For parameters that would narrow what a verb does, and that it cannot follow.
    pub fn refuse(&self, kind: &str, names: &[&'static str], why: &str) -> Result<(), Status> {
        match names.iter().find(|name| self.all(name).any(|value| !matches!(value, "" | "0"))) {
            Some(name) => Err(invalid(kind, Cause::forbidden(name, why))),
            None => Ok(()),
        }
    }
}

pub fn choose<T: Copy>(kind: &str, name: &str, given: &str, choices: &[(&str, T)]) -> Result<T, Status> {
    choices.iter().find(|(word, _)| *word == given).map(|(_, meaning)| *meaning).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).filter(|word| !word.is_empty()).collect();
        let message = format!("Unsupported value: {:?}: give {}", excerpt(given, 100), words.join(" or "));
        invalid(kind, Cause::new(CauseReason::FieldValueNotSupported, name, message))
    })
}

pub fn invalid(kind: &str, cause: Cause) -> Status {
    Status::invalid("meta.k8s.io", kind, "", vec![cause])
}

fn malformed(name: &str, given: &str, wanted: &str) -> Status {
    Status::bad_request(format_args!("{name} must be {wanted}, not {:?}", excerpt(given, 100)))
}

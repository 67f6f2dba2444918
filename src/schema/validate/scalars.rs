//! The constraints on strings and numbers, with kube-apiserver's arithmetic.

use std::cmp::Ordering;

use serde_json::Number;

use super::checker::Checker;
use crate::object::json::{self, Value};
use crate::object::status::excerpt;
use crate::object::{Cause, CauseReason};
use crate::schema::constraints::Choices;
use crate::schema::model::Constraints;
use crate::schema::path::Path;
use crate::schema::pattern::{self, Pattern};
use crate::schema::{Schema, Type};

const MAX_PATTERN_STEPS: usize = 100_000_000;
const MAX_LISTED_CHOICES: usize = 30;
const MAX_SHOWN_BYTES: usize = 100;
const MAX_SHOWN_PATTERN_BYTES: usize = 500;
const MAX_EXACT_FLOAT: f64 = ((1_u64 << 53) - 1) as f64;
const TOLERANCE: f64 = 1e-9;

impl Checker {
    /// Of length and pattern, only the first failure is reported.
    pub fn text(&mut self, constraints: &Constraints, text: &str, path: &Path) {
        let bounds = constraints.sizes.as_ref().map(|sizes| sizes.length).unwrap_or_default();
        let length = || text.chars().count() as i64;
        if let Some(max) = bounds.max.filter(|&max| text.len() as i64 > max && length() > max) {
            let message = || format!("Too long: may not be more than {max} characters");
            self.fail(|| Cause::new(CauseReason::FieldValueTooLong, path.dotted(), message()));
        } else if let Some(min) = bounds.min.filter(|&min| length() < min) {
            self.fail(|| Cause::invalid(path.dotted(), text, format_args!("must be at least {min} characters long")));
        } else if constraints.pattern.as_ref().is_some_and(|pattern| !self.affords(pattern, text)) {
            let why = format!("is too long for its pattern: an object's patterns may take {MAX_PATTERN_STEPS} steps");
            self.fail(|| Cause::invalid(path.dotted(), text, why));
        } else if let Some(pattern) = constraints.pattern.as_ref().filter(|pattern| !pattern.is_match(text)) {
            let why = || format!("must match '{}'", excerpt(pattern.source(), MAX_SHOWN_PATTERN_BYTES));
            self.fail(|| Cause::invalid(path.dotted(), text, why()));
        }
        if let Some((name, test)) = &constraints.format {
            self.score += 1;
            if !test(text) {
                self.fail(|| Cause {
                    reason: CauseReason::FieldValueTypeInvalid,
                    ..Cause::invalid(path.dotted(), text, format_args!("must be in the format {name}"))
                });
            }
        }
    }

    fn affords(&mut self, pattern: &Pattern, text: &str) -> bool {
        let total = self.pattern_steps.saturating_add(pattern::worst_steps(pattern.source(), text));
        if total <= MAX_PATTERN_STEPS {
            self.pattern_steps = total;
        }
        total <= MAX_PATTERN_STEPS
    }

    pub fn number(&mut self, schema: &Schema, number: &Number, path: &Path) {
        let real = number.as_f64().unwrap_or_default();
        let range = match (schema.kind, schema.format.as_deref()) {
            (Some(Type::Integer), Some(format @ "int32")) => Some((format, f64::from(i32::MIN)..=f64::from(i32::MAX))),
            (Some(Type::Number), Some(format @ "float")) => Some((format, f64::from(f32::MIN)..=f64::from(f32::MAX))),
            _ => None,
        };
        // Before Kubernetes 1.36 a CRD could have such a default, and it must still load and take objects.
        let is_default = || schema.default.as_ref().and_then(Value::as_number) == Some(number);
        if let Some((format, _)) = range.filter(|(_, range)| !range.contains(&real) && !is_default()) {
            self.fail(|| {
                Cause::invalid(path.dotted(), number.clone(), format_args!("must be in the range of {format}"))
            });
        }
        let Some(numbers) = schema.constraints.as_ref().and_then(|constraints| constraints.numbers.as_ref()) else {
            return;
        };
        let limits = [
            (numbers.multiple_of, None),
            (numbers.range.min, Some((Ordering::Less, numbers.excludes_min))),
            (numbers.range.max, Some((Ordering::Greater, numbers.excludes_max))),
        ];
        for (limit, side) in limits {
            let Some(limit) = limit else { continue };
            // Against an integer, a limit loses its fraction.
            let whole = number.as_i64();
            let (holds, demand) = match side {
                None => (is_multiple(whole, real, limit), "a multiple of"),
                Some((beyond, is_exclusive)) => {
                    let order = whole.map_or(real.partial_cmp(&limit), |whole| Some(whole.cmp(&(limit as i64))));
                    let holds = order != Some(beyond) && !(is_exclusive && order == Some(Ordering::Equal));
                    (holds, demand(beyond, is_exclusive))
                }
            };
            if !holds {
                self.fail(|| Cause::invalid(path.dotted(), number.clone(), format_args!("must be {demand} {limit}")));
            }
        }
    }
}

fn demand(beyond: Ordering, is_exclusive: bool) -> &'static str {
    match (beyond, is_exclusive) {
        (Ordering::Less, true) => "greater than",
        (Ordering::Less, false) => "at least",
        (_, true) => "less than",
        (_, false) => "at most",
    }
}

fn is_multiple(whole: Option<i64>, real: f64, factor: f64) -> bool {
    match whole {
        Some(whole) => factor >= 1.0 && whole % factor as i64 == 0,
        None => factor > 0.0 && is_nearly_whole(if factor < 1.0 { 1.0 / factor * real } else { real / factor }),
    }
}

/// The tolerance is only for what lies just above a positive integer.
pub fn is_nearly_whole(real: f64) -> bool {
    let (whole, fraction) = (real.trunc(), real.fract());
    real.abs() <= MAX_EXACT_FLOAT && (fraction == 0.0 || whole > 0.0 && fraction / (real + whole) < TOLERANCE)
}

pub fn shown(value: &Value) -> String {
    excerpt(&json::to_string(value), MAX_SHOWN_BYTES)
}

pub fn unsupported(choices: &Choices, value: &Value, path: &Path) -> Cause {
    let texts = choices.texts.iter().map(|text| shown(&Value::from(&**text)));
    let mut listed: Vec<String> = texts.chain(choices.others.iter().map(shown)).take(MAX_LISTED_CHOICES).collect();
    listed.sort_unstable();
    let more = if listed.len() < choices.texts.len() + choices.others.len() { ", ..." } else { "" };
    let message = format!("Unsupported value: {}: supported values: {}{more}", shown(value), listed.join(", "));
    Cause::new(CauseReason::FieldValueNotSupported, path.dotted(), message)
}

//! A value as a table's cell shows it, by its column's type.

use jiff::Timestamp;

use crate::object::json::{self, Value, scan};
use crate::object::meta::time;

/// A length in seconds, and its letter.
type Unit = (i64, char);

const SECOND: Unit = (1, 's');
const MINUTE: Unit = (60, 'm');
const HOUR: Unit = (3600, 'h');
const DAY: Unit = (24 * HOUR.0, 'd');
const YEAR: Unit = (365 * DAY.0, 'y');

/// Below each age: its unit, and the unit of the remainder if that is shown.
const AGES: [(i64, Unit, Option<Unit>); 8] = [
    (2 * MINUTE.0, SECOND, None),
    (10 * MINUTE.0, MINUTE, Some(SECOND)),
    (3 * HOUR.0, MINUTE, None),
    (8 * HOUR.0, HOUR, Some(MINUTE)),
    (2 * DAY.0, HOUR, None),
    (8 * DAY.0, DAY, Some(HOUR)),
    (2 * YEAR.0, DAY, None),
    (8 * YEAR.0, YEAR, Some(DAY)),
];

/// Go counts a duration in nanoseconds, which end at 292 years.
const OLDEST: i64 = i64::MAX / 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub enum ColumnType {
    String,
    Integer,
    Number,
    Boolean,
    Date,
}

impl ColumnType {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "string" => Self::String,
            "integer" => Self::Integer,
            "number" => Self::Number,
            "boolean" => Self::Boolean,
            "date" => Self::Date,
            _ => return None,
        })
    }
}

/// `found` is JSON text. `None` where it is of another type.
pub fn of(kind: ColumnType, found: &str, now: Timestamp) -> Option<Value> {
    Some(match kind {
        ColumnType::String => printed(found)?.into(),
        ColumnType::Integer => {
            found.parse::<i64>().or_else(|_| found.parse::<f64>().map(|real| real as i64)).ok()?.into()
        }
        ColumnType::Number => found.parse::<f64>().ok()?.into(),
        ColumnType::Boolean => found.parse::<bool>().ok()?.into(),
        ColumnType::Date => since(&scan::string(found)?, now).into(),
    })
}

/// As Go prints it.
fn printed(found: &str) -> Option<String> {
    Some(match json::parse(found.as_bytes()).ok()? {
        Value::Null => "<no value>".into(),
        Value::String(text) => text,
        Value::Number(number) if number.is_f64() => printed_real(number.as_f64()?),
        other => json::to_string(&other),
    })
}

fn printed_real(real: f64) -> String {
    let scientific = format!("{real:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        _ => real.to_string(),
    }
}

fn since(text: &str, now: Timestamp) -> String {
    if matches!(text, "" | "null" | time::ZERO) {
        return "<unknown>".into();
    }
    time::parse(text).map_or("<invalid>".into(), |then| age(now.duration_since(then).as_secs()))
}

pub fn ago(then: &Value, now: Timestamp) -> String {
    since(text(then), now)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn or(text: &str, if_empty: &str) -> Value {
    if text.is_empty() { if_empty } else { text }.into()
}

pub fn age(seconds: i64) -> String {
    // A moment just ahead is put down to clocks that differ.
    if seconds < -1 {
        return "<invalid>".into();
    }
    let seconds = seconds.clamp(0, OLDEST);
    let ((length, letter), finer) =
        AGES.iter().find(|(below, ..)| seconds < *below).map_or((YEAR, None), |&(_, unit, finer)| (unit, finer));
    let whole = seconds / length;
    match finer.map(|(finer_length, finer_letter)| (seconds % length / finer_length, finer_letter)) {
        Some((rest @ 1.., finer_letter)) => format!("{whole}{letter}{rest}{finer_letter}"),
        _ => format!("{whole}{letter}"),
    }
}

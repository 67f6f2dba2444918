//! Timestamps and durations.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::definition::Library;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::Val;
use crate::schema::formats;

const PARTS: &[&str] = &[
    "getFullYear",
    "getMonth",
    "getDayOfYear",
    "getDayOfMonth",
    "getDate",
    "getDayOfWeek",
    "getHours",
    "getMinutes",
    "getSeconds",
    "getMilliseconds",
];

pub const LIBRARY: Library =
    Library { functions: &[(1, &["duration", "timestamp"])], methods: &[(1, PARTS), (2, PARTS)], run: Some(run) };

/// The start of the year 1.
pub const FIRST_SECOND: i64 = -62_135_596_800;

fn run<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Result<Val<'a>> {
    Ok(match (name, arguments) {
        ("duration", [same @ Val::Duration(_)]) | ("timestamp", [same @ Val::Time(_)]) => same.clone(),
        ("duration", [Val::Str(text)]) => {
            let nanoseconds = formats::go_duration(text).ok_or_else(|| Error::about("invalid duration", text))?;
            Val::Duration(SignedDuration::from_nanos(nanoseconds))
        }
        ("timestamp", [Val::Int(seconds)]) => timestamp(SignedDuration::from_secs(*seconds))?,
        ("timestamp", [Val::Str(text)]) => {
            let has_zone = text.ends_with('Z') || matches!(text.bytes().nth_back(5), Some(b'+' | b'-'));
            let at = formats::parse_date_time(text).filter(|_| has_zone);
            timestamp(at.ok_or_else(|| Error::about("invalid timestamp", text))?.as_duration())?
        }
        ("getHours", [Val::Duration(span)]) => Val::Int(span.as_hours()),
        ("getMinutes", [Val::Duration(span)]) => Val::Int(span.as_mins()),
        ("getSeconds", [Val::Duration(span)]) => Val::Int(span.as_secs()),
        ("getMilliseconds", [Val::Duration(span)]) => Val::Int(span.as_millis() as i64),
        (_, [Val::Time(at)]) => part(name, *at, TimeZone::UTC)?,
        (_, [Val::Time(at), Val::Str(zone)]) => part(name, *at, time_zone(zone)?)?,
        _ => return Err(Error::NoOverload),
    })
}

pub fn timestamp<'a>(since_1970: SignedDuration) -> Result<Val<'a>> {
    let at = (since_1970.as_secs() >= FIRST_SECOND).then(|| Timestamp::from_duration(since_1970).ok());
    Ok(Val::Time(at.flatten().ok_or("timestamp overflow")?))
}

pub fn time_zone(name: &str) -> Result<TimeZone> {
    let fixed = || {
        let (hours, minutes) = name.split_once(':')?;
        let (hours, minutes) = (i32::from(hours.parse::<i8>().ok()?), i32::from(minutes.parse::<u8>().ok()?));
        Offset::from_seconds(hours * 3600 + if name.starts_with('-') { -minutes } else { minutes } * 60).ok()
    };
    let offset = if matches!(name, "" | "UTC") { Some(Offset::UTC) } else { fixed() };
    let zone = offset.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok());
    zone.ok_or_else(|| {
        Error::about("a time zone must be a name such as Europe/Paris, or an offset such as +02:00", name)
    })
}

fn part<'a>(name: &str, at: Timestamp, zone: TimeZone) -> Result<Val<'a>> {
    let local = zone.to_datetime(at);
    Ok(Val::Int(match name {
        "getFullYear" => local.year().into(),
        "getMonth" => (local.month() - 1).into(),
        "getDayOfYear" => (local.day_of_year() - 1).into(),
        "getDayOfMonth" => (local.day() - 1).into(),
        "getDate" => local.day().into(),
        "getDayOfWeek" => local.weekday().to_sunday_zero_offset().into(),
        "getHours" => local.hour().into(),
        "getMinutes" => local.minute().into(),
        "getSeconds" => local.second().into(),
        "getMilliseconds" => local.millisecond().into(),
        _ => return Err(Error::NoOverload),
    }))
}

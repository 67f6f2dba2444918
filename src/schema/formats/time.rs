//! Dates, times and durations. What passes as a `date-time` and what parses as one differ, as they do in Kubernetes.

use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::digits::is_decimal;

const SECOND: i64 = 1_000_000_000;

/// The last spelling of each unit may go on with any letters.
const UNITS: [(&[&str], i64); 8] = [
    (&["ns", "nano"], 1),
    (&["us", "µs", "micro"], 1_000),
    (&["ms", "milli"], 1_000_000),
    (&["s", "sec"], SECOND),
    (&["m", "min"], 60 * SECOND),
    (&["h", "hr", "hour"], 3_600 * SECOND),
    (&["d", "day"], 86_400 * SECOND),
    (&["w", "wk", "week"], 604_800 * SECOND),
];

/// Numbers of exactly these widths, with `separator` between them.
fn numbers<const N: usize>(text: &str, separator: char, widths: [usize; N]) -> Option<[i16; N]> {
    let mut parts = text.split(separator);
    let mut numbers = [0; N];
    for (number, width) in numbers.iter_mut().zip(widths) {
        *number = parts.next().filter(|part| part.len() == width && is_decimal(part))?.parse().ok()?;
    }
    parts.next().is_none().then_some(numbers)
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn date(text: &str) -> Option<Date> {
    let [year, month, day] = numbers(text, '-', [4, 2, 2])?;
    Date::new(year, month as i8, day as i8).ok()
}

pub fn is_date(text: &str) -> bool {
    date(text).is_some()
}

/// The day's start in UTC.
pub fn parse_date(text: &str) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(date(text)?.into()).ok()
}

pub fn is_date_time(text: &str) -> bool {
    let mut parts = text.split(['t', 'T']);
    let (Some(day), Some((clock, rest))) = (parts.next(), parts.next().and_then(|time| time.split_at_checked(8)))
    else {
        return false;
    };
    let fraction = rest.strip_suffix(['z', 'Z']).or_else(|| {
        let (fraction, zone) = rest.rsplit_once(['+', '-'])?;
        numbers(zone, ':', [2, 2]).map(|_| fraction)
    });
    // Any character may stand for the decimal point.
    let is_fraction = |text: &str| text.is_empty() || text.strip_prefix(|c| c != '\n').is_some_and(is_decimal);
    is_date(day) && matches!(numbers(clock, ':', [2; 3]), Some([..24, ..60, ..60])) && fraction.is_some_and(is_fraction)
}

/// RFC 3339. A time without a zone is in UTC, and the empty text is the start of 1970.
pub fn parse_date_time(text: &str) -> Option<Timestamp> {
    if text.is_empty() {
        return Some(Timestamp::UNIX_EPOCH);
    }
    let (day, time) = text.split_once('T')?;
    let hour_width = time.find(':').filter(|width| matches!(width, 1 | 2))?;
    let (clock, rest) = time.split_at_checked(hour_width + 6)?;
    let [hour, minute, second] = numbers(clock, ':', [hour_width, 2, 2])?;
    let (fraction, zone) = rest.strip_prefix(['.', ',']).map_or(("0", rest), split_digits);
    let fraction = &fraction[..fraction.len().min(9)];
    let nanoseconds = fraction.parse::<i32>().ok()? * 10_i32.pow(9 - fraction.len() as u32);
    let minutes_east = match zone {
        "" | "Z" => 0,
        _ => match numbers(zone.strip_prefix(['+', '-'])?, ':', [2, 2])? {
            [hours @ ..=24, minutes @ ..=60] => (hours * 60 + minutes) * if zone.starts_with('-') { -1 } else { 1 },
            _ => return None,
        },
    };
    let time = Time::new(hour as i8, minute as i8, second as i8, nanoseconds).ok()?;
    Offset::from_seconds(i32::from(minutes_east) * 60).ok()?.to_timestamp(date(day)?.to_datetime(time)).ok()
}

/// Go's form (`1h30m`), or else any text with numbers and units in it (`3 days`).
pub fn parse_duration(text: &str) -> Option<SignedDuration> {
    go_duration(text).or_else(|| worded_duration(text)).map(SignedDuration::from_nanos)
}

pub fn go_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total: i128 = 0;
    loop {
        let (whole, after) = split_digits(rest);
        let (fraction, after) = after.strip_prefix('.').map_or(("", after), split_digits);
        let (unit, after) = after.split_at(after.find(|c: char| c == '.' || c.is_ascii_digit()).unwrap_or(after.len()));
        let unit = if matches!(unit, "µs" | "μs") { "us" } else { unit };
        let (_, unit) = UNITS[..6].iter().find(|(names, _)| names[0] == unit)?;
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let whole = if whole.is_empty() { 0 } else { whole.parse::<u64>().ok()? };
        let fraction = &fraction[..fraction.len().min(18)];
        let part = fraction.parse::<f64>().unwrap_or(0.0) * (*unit as f64 / 10_f64.powi(fraction.len() as i32));
        total = total.checked_add(i128::from(whole) * i128::from(*unit) + part as i128)?;
        rest = after;
        if rest.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
    }
}

fn worded_duration(mut text: &str) -> Option<i64> {
    let mut total: Option<i64> = None;
    while let Some(start) = text.find(|c: char| c.is_ascii_digit()) {
        let (digits, rest) = split_digits(&text[start..]);
        let rest = rest.trim_ascii_start();
        text = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == 'µ');
        let word = rest[..rest.len() - text.len()].to_ascii_lowercase();
        if word.is_empty() {
            continue;
        }
        let count: i64 = digits.parse().ok()?;
        for (names, unit) in UNITS {
            if names.contains(&word.as_str()) || names.last().is_some_and(|stem| word.starts_with(stem)) {
                total = Some(total.unwrap_or(0).wrapping_add(count.wrapping_mul(unit)));
            }
        }
    }
    total
}

//! Time and MicroTime. They reach to the end of the year 9999, which a `jiff::Timestamp` does not.

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};

use super::fault::Fault;

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
const GO_ZERO: DateTime = datetime(1, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Seconds,
    Microseconds,
}

/// In UTC.
#[derive(Clone, Copy)]
pub struct Moment(DateTime);

impl Moment {
    pub fn new(seconds: i64, nanos: i32, precision: Precision) -> Result<Self, Fault> {
        let micros = if precision == Precision::Seconds { 0 } else { nanos / 1000 };
        let since = SignedDuration::from_secs(seconds).checked_add(SignedDuration::from_micros(micros.into()));
        let moment = since.and_then(|since| EPOCH.checked_add(since).ok()).filter(|moment| moment.year() >= 0);
        moment.map(Self).ok_or_else(|| Fault::new("must be a time in the years 0 to 9999"))
    }

    pub fn parse(text: &str, precision: Precision) -> Result<Self, Fault> {
        let (seconds, nanos) = read(text, precision).ok_or_else(|| match precision {
            Precision::Seconds => Fault::new("must be a time such as 2006-01-02T15:04:05Z"),
            Precision::Microseconds => Fault::new("must be a time such as 2006-01-02T15:04:05.000000Z"),
        })?;
        Self::new(seconds, nanos, precision)
    }

    /// Whether it stands for no time.
    pub fn is_zero(self) -> bool {
        self.0 == GO_ZERO
    }

    /// The nanoseconds count forwards, before 1970 too.
    pub fn since_epoch(self) -> (i64, i32) {
        let nanos = self.0.subsec_nanosecond();
        ((self.0.duration_since(EPOCH) - SignedDuration::from_nanos(nanos.into())).as_secs(), nanos)
    }

    pub fn text(self, precision: Precision) -> String {
        match precision {
            Precision::Seconds => format!("{:.0}Z", self.0),
            Precision::Microseconds => format!("{:.6}Z", self.0),
        }
    }
}

fn read(text: &str, precision: Precision) -> Option<(i64, i32)> {
    let (local, offset) = match text.strip_suffix('Z') {
        Some(local) => (local, 0),
        None => {
            let (local, zone) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
            (local, zone_seconds(zone)?)
        }
    };
    let (whole, fraction) = local.split_once(['.', ',']).unwrap_or((local, "0"));
    let is_fraction = !fraction.is_empty() && fraction.bytes().all(|byte| byte.is_ascii_digit());
    let is_precise = precision == Precision::Seconds || fraction.len() == 6;
    // jiff would take a leap second.
    if !(has_form(whole, "0000-00-00T00:00:00") && !whole.ends_with("60") && is_fraction && is_precise) {
        return None;
    }
    let nanos = if precision == Precision::Seconds { 0 } else { fraction.parse::<i32>().ok()? * 1000 };
    Some((whole.parse::<DateTime>().ok()?.duration_since(EPOCH).as_secs() - offset, nanos))
}

fn zone_seconds(zone: &str) -> Option<i64> {
    let clock = zone.strip_prefix(['+', '-']).filter(|clock| has_form(clock, "00:00"))?;
    let (hours, minutes) = (clock[..2].parse::<i64>().ok()?, clock[3..].parse::<i64>().ok()?);
    let sign = if zone.starts_with('-') { -1 } else { 1 };
    (hours <= 24 && minutes <= 60).then_some(sign * (hours * 3600 + minutes * 60))
}

/// In `form`, a zero stands for any digit.
fn has_form(text: &str, form: &str) -> bool {
    text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(form.bytes())
}

//! What became of the calls of one load.

use std::collections::BTreeMap;
use std::time::Duration;

use stowage::api::ApiStatus;
use tonic::Status;
use tonic_types::StatusExt;

use crate::quantile;

#[derive(Default)]
pub struct Tally {
    served: Vec<Duration>,
    refused: Vec<Duration>,
    /// How many refusals named each setting.
    settings: BTreeMap<String, usize>,
    /// Stalled readers that were reset, and connections that were closed for want of room.
    ended: usize,
    faults: BTreeMap<String, usize>,
}

impl Tally {
    /// Gives how long the server has asked its caller to wait. `may_be_ended` is for a call that cannot be in doubt.
    pub fn note(&mut self, outcome: Result<(), Status>, took: Duration, may_be_ended: bool) -> Option<Duration> {
        let Err(error) = outcome else {
            self.served.push(took);
            return None;
        };
        let (ours, delay) = (ApiStatus::of(&error), error.get_details_retry_info().and_then(|it| it.retry_delay));
        let setting = error.message().split_once("(limits.").and_then(|(_, rest)| rest.split_once(')'));
        match ours {
            Some(ours)
                if !ours.outcome_unknown && (ours.reason == "RequestEntityTooLarge" || is_busy(&ours, delay)) =>
            {
                self.refused.push(took);
                *self.settings.entry(setting.map_or("none", |(name, _)| name).to_owned()).or_default() += 1;
            }
            None if may_be_ended => self.ended += 1,
            _ => *self.faults.entry(format!("{:?}: {:.200}", error.code(), error.message())).or_default() += 1,
        }
        Some(delay.unwrap_or(Duration::from_secs(1)))
    }

    pub fn faults(&self) -> impl Iterator<Item = (&String, &usize)> {
        self.faults.iter()
    }
}

fn is_busy(status: &ApiStatus, delay: Option<Duration>) -> bool {
    status.reason == "TooManyRequests" && delay.is_some()
}

pub fn print(tallies: &[(&str, Tally)]) {
    println!("| Load | Served | p50 | p99 | Refused | p50 | p99 | Ended | Failed | Limits met |");
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let times = |times: &[Duration]| match times.len() {
        0 => "0 | |".to_owned(),
        count => {
            format!("{count} | {} ms | {} ms", quantile(times, 0.5).as_millis(), quantile(times, 0.99).as_millis())
        }
    };
    for (name, Tally { served, refused, settings, ended, faults }) in tallies {
        let settings = Vec::from_iter(settings.iter().map(|(name, count)| format!("`{name}` {count}"))).join(", ");
        let failed: usize = faults.values().sum();
        println!("| {name} | {} | {} | {ended} | {failed} | {settings} |", times(served), times(refused));
    }
}

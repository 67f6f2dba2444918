//! Keeps a reload from pruning a field that a stored object has, or from dropping a Conversion that one needs.

use tokio::time::timeout;

use super::active_config::ActiveConfig;
use super::rerouting::{CHECK_TIMEOUT, silent};
use super::stores::Stores;
use crate::catalog::KeptFields;
use crate::catalog::conversions::Conversion;
use crate::config::Snapshot;
use crate::routing::{Route, Rules};
use crate::store::{CodecChange, FieldUse, Harm, WriteGate, WritePause, codec_of};

/// A store that has been found to lose nothing. It stays so while this lives.
pub struct CheckedStore {
    write_gate: WriteGate,
    /// `None` if an earlier check holds its writes.
    _hold: Option<WritePause>,
    is_superseded: bool,
}

impl CheckedStore {
    /// For when the next configuration has been published.
    pub fn release(self) {
        if self.is_superseded {
            self.write_gate.end_writes();
        }
    }
}

fn is_dropped(conversion: &Conversion, next: &Rules) -> bool {
    !next.conversions.iter().any(|it| it.includes(conversion))
}

/// Whether `next` drops a Conversion, or a move of one, of any resource, known or not.
pub fn drops_conversion(now: &Rules, next: &Rules) -> bool {
    now.conversions.iter().any(|it| is_dropped(it, next))
}

fn may_prune(from: &Route, to: &Route, next: &Snapshot) -> bool {
    let is_stored_alike = from.stored_as.value.name == to.stored_as.value.name;
    is_stored_alike && from.storage_version.value != to.storage_version.value
        || [&from.requested].into_iter().chain(&from.cohabitants).any(|old| {
            let new = next.catalog.get(&old.name).filter(|new| new.fingerprint != old.fingerprint);
            new.is_some_and(|new| KeptFields::of(old).pruned_by(new, false).is_some())
        })
}

/// `held` are the gates whose writes already wait.
pub async fn check_fields_stay(
    stores: &Stores,
    now: &ActiveConfig,
    next: &Snapshot,
    held: Vec<WriteGate>,
) -> Result<Vec<CheckedStore>, String> {
    let (mut checked, names) =
        (Vec::<CheckedStore>::new(), Vec::from_iter(now.snapshot.catalog.iter().map(|it| &it.name)));
    for name in names {
        let (Ok(from), Some(Ok(to))) = (now.snapshot.route(name), next.catalog.get(name).map(|_| next.route(name)))
        else {
            continue;
        };
        // A webhook takes the place of the Conversions between its versions.
        let has_webhook = |it: &Conversion| {
            it.from.resource == it.to.resource
                && next.catalog.get(&it.to.resource).is_some_and(|it| it.webhook.is_some())
        };
        let drops_conversion = from.conversions.iter().any(|it| is_dropped(it, &next.rules) && !has_webhook(it));
        if !drops_conversion && !may_prune(&from, &to, next) {
            continue;
        }
        let unchecked = |why: String| format!("it may prune fields that objects of {name} have: {why}");
        let open = async {
            let opened = stores.open(now, &from).await.map_err(|error| error.to_string())?;
            let store = opened.ok_or("the configuration has just changed")?.store;
            let write_gate = store.write_gate();
            if checked.iter().any(|it| it.write_gate.is(write_gate)) {
                return Ok(None);
            }
            // Counting first finds a silent cluster before any write is held.
            store.count().await.map_err(|error| error.to_string())?;
            let hold =
                if held.iter().any(|it| it.is(write_gate)) { None } else { Some(write_gate.hold_writes().await) };
            Ok::<_, String>(Some((store, hold)))
        };
        let opened = timeout(CHECK_TIMEOUT, open).await.unwrap_or_else(|_| Err(silent(&from)));
        let Some((store, hold)) = opened.map_err(unchecked)? else { continue };
        let codec = codec_of(&to).map_err(|error| unchecked(error.to_string()))?;
        let change = CodecChange { now: store.codec(), next: &codec, drops_conversion };
        match store.first_harmed_by(&change, CHECK_TIMEOUT).await.map_err(|error| unchecked(error.to_string()))? {
            None => {}
            Some(FieldUse { key, harm: Harm::Pruned(loss) }) => {
                return Err(format!(
                    "it would prune stored objects of {name}, such as {key}: {loss}, or first remove that from the objects"
                ));
            }
            Some(FieldUse { key, harm: Harm::ConvertedOtherwise(version) }) => {
                return Err(format!(
                    "it drops or changes a Conversion that stored objects of {name}, such as {key}, need as {version}: \
                     keep it until `stowage rewrite {name}` is done and the old version is no longer served"
                ));
            }
        }
        checked.push(CheckedStore {
            write_gate: store.write_gate().clone(),
            _hold: hold,
            is_superseded: !from.reads_as(&to),
        });
    }
    Ok(checked)
}

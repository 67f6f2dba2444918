//! Finds a stored object that has a field in its place now, and would not under another configuration.

use std::time::Duration;

use tokio::time::timeout;

use super::bound_store::BoundStore;
use super::scan::Scan;
use crate::backend::Entry;
use crate::codec::{Codec, Loss};
use crate::object::{ResourceVersion, Status};

pub struct FieldUse {
    /// Where the object is stored.
    pub key: String,
    pub harm: Harm,
}

pub enum Harm {
    Pruned(Loss),
    /// In this `apiVersion`.
    ConvertedOtherwise(String),
}

/// The codecs of one resource before and after a reload.
pub struct CodecChange<'c> {
    pub now: &'c Codec,
    pub next: &'c Codec,
    pub drops_conversion: bool,
}

impl CodecChange<'_> {
    async fn harm_to(&self, entry: &Entry) -> Result<Option<Harm>, Status> {
        let decode = |codec: &Codec| codec.decode(&entry.key, &entry.value, ResourceVersion(0)).ok();
        let Some((now, next)) = decode(self.now).zip(decode(self.next)) else { return Ok(None) };
        if let Some(loss) = self.next.loss_in_rewriting(&next).await?
            && let Some(loss) = loss.beyond(self.now.loss_in_rewriting(&now).await?)
        {
            return Ok(Some(Harm::Pruned(loss)));
        }
        if !self.drops_conversion {
            return Ok(None);
        }
        Ok(self.now.version_converted_otherwise(self.next, &now.object).await?.map(Harm::ConvertedOtherwise))
    }
}

impl BoundStore {
    /// `patience` is for each page.
    pub async fn first_harmed_by(
        &self,
        change: &CodecChange<'_>,
        patience: Duration,
    ) -> Result<Option<FieldUse>, Status> {
        let place = &*self.place;
        let silent = |_| Status::unavailable(format_args!("cluster {} does not answer", place.cluster));
        let mut scan = Scan::of(place);
        while let Some(entries) = timeout(patience, scan.next(place)).await.map_err(silent)?? {
            for entry in entries {
                if let Some(harm) = change.harm_to(&entry).await? {
                    return Ok(Some(FieldUse { key: String::from_utf8_lossy(&entry.key).into_owned(), harm }));
                }
            }
        }
        Ok(None)
    }
}

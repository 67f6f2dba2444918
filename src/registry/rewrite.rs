//! What a rewrite does beyond encoding: it forgets versions, in managed fields and in the stored CRD.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Registry, ResourceHandler};
use crate::catalog::Lifecycle;
use crate::codec::Form;
use crate::object::json::{self, Map, Value};
use crate::object::{Freshness, Status, meta};
use crate::store::{Action, Content, Current, Decider, Rewrite, RewrittenPage, Start, Ttl};

/// One state of a stored CRD's spec. A storage version that changes and changes back gives another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CrdPin {
    uid: String,
    generation: i64,
}

/// What became of a CRD's `status.storedVersions`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pruning {
    /// No CRD is stored, or it lists only the storage version.
    Needless,
    Removed(Vec<String>),
    Kept {
        why: String,
    },
}

/// What a finished pass can vouch for.
pub struct Evidence<'a> {
    pub storage_version: &'a str,
    /// The CRD before the first page.
    pub pin: Option<&'a CrdPin>,
    pub objects_left: u64,
}

impl Registry {
    pub async fn rewrite_page(
        &self,
        start: &[u8],
        storage: &Form,
        dry_run: bool,
        prunes: bool,
    ) -> Result<RewrittenPage, Status> {
        // A built-in kind has versions that kube-apiserver knows and we do not.
        let is_custom = !storage.resource().is_built_in();
        let tidy = |object: &mut Map| is_custom && self.drop_managers_of_gone_versions(object);
        let is_verbatim = storage.resource().lifecycle == Lifecycle::Passthrough;
        self.store.rewrite_page(start, &Rewrite { storage, tidy: &tidy, is_verbatim, dry_run, prunes }).await
    }

    fn drop_managers_of_gone_versions(&self, object: &mut Map) -> bool {
        let metadata = meta::of_mut(object);
        let Some(Value::Array(entries)) = metadata.get_mut("managedFields") else { return false };
        let before = entries.len();
        entries.retain(|entry| entry["apiVersion"].as_str().is_none_or(|it| self.store.codec().has_version(it)));
        let has_dropped = entries.len() < before;
        if entries.is_empty() {
            metadata.remove("managedFields");
        }
        has_dropped
    }
}

/// For the endpoint of CustomResourceDefinitions.
impl ResourceHandler {
    pub async fn pin_crd(&self, name: &str) -> Result<Option<CrdPin>, Status> {
        let crd = self.store.get(&self.object_name("", name)?, Freshness::Latest, &self.form).await?;
        crd.map(|crd| Ok(CrdPin::of(&crd.tree()?))).transpose()
    }

    pub async fn prune_stored_versions(
        &self,
        name: &str,
        evidence: Evidence<'_>,
        dry_run: bool,
    ) -> Result<Pruning, Status> {
        if self.pin_crd(name).await?.is_none() {
            return Ok(Pruning::Needless);
        }
        let mut pruner = Pruner { evidence, verdict: Pruning::Needless };
        self.store.update(&self.object_name("", name)?, &self.form, dry_run, &mut pruner).await?;
        Ok(pruner.verdict)
    }
}

impl CrdPin {
    fn of(crd: &Map) -> Self {
        let metadata = meta::of(crd);
        let generation = metadata.get("generation").and_then(Value::as_i64).unwrap_or(0);
        Self { uid: json::text(metadata, "uid").to_owned(), generation }
    }
}

impl Evidence<'_> {
    fn judge(&self, crd: &Map) -> Pruning {
        let items = |path: [&str; 2]| json::at(crd, &path).and_then(Value::as_array).into_iter().flatten();
        let ours = self.storage_version;
        let listed = items(["status", "storedVersions"]).filter_map(Value::as_str);
        let others: Vec<String> = listed.filter(|&version| version != ours).map(Into::into).collect();
        let theirs = items(["spec", "versions"]).find(|version| version["storage"] == true);
        let theirs = theirs.and_then(|version| version["name"].as_str()).unwrap_or_default();
        let why = if others.is_empty() {
            return Pruning::Needless;
        } else if theirs != ours {
            format!("the stored CRD's storage version is {theirs:?}, and the route's is {ours:?}")
        } else if self.pin != Some(&CrdPin::of(crd)) {
            "the stored CRD has changed since the pass began, or could not be read then; start a new pass".to_owned()
        } else if self.objects_left > 0 {
            "the pass left some objects as they were".to_owned()
        } else {
            return Pruning::Removed(others);
        };
        Pruning::Kept { why }
    }
}

struct Pruner<'a> {
    evidence: Evidence<'a>,
    verdict: Pruning,
}

impl Decider for Pruner<'_> {
    fn start(&self) -> Start {
        Start::Latest
    }

    async fn decide(&mut self, current: Option<Current<'_>>) -> Result<Action, Status> {
        let mut crd = current.ok_or_else(|| Status::internal("the CRD has just been deleted"))?.stored.tree()?;
        self.verdict = self.evidence.judge(&crd);
        let (Pruning::Removed(_), Some(Value::Object(status))) = (&self.verdict, crd.get_mut("status")) else {
            return Ok(Action::Keep);
        };
        status.insert("storedVersions".into(), json!([self.evidence.storage_version]));
        Ok(Action::Put(Content::Tree(crd), Ttl::OfRoute))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_versions_are_pruned_only_on_whole_evidence() {
        let pin = CrdPin { uid: "u".into(), generation: 2 };
        for (storage, uid, generation, pin, objects_left, is_pruned) in [
            ("v2", "u", 2, Some(&pin), 0, true),
            ("v1", "u", 2, Some(&pin), 0, false),
            ("v2", "other", 2, Some(&pin), 0, false),
            ("v2", "u", 4, Some(&pin), 0, false),
            ("v2", "u", 2, None, 0, false),
            ("v2", "u", 2, Some(&pin), 1, false),
        ] {
            let crd = json!({
                "metadata": {"uid": uid, "generation": generation},
                "spec": {"versions": [{"name": storage, "storage": true}]},
                "status": {"storedVersions": ["v1", "v2"]},
            });
            let verdict = Evidence { storage_version: "v2", pin, objects_left }.judge(crd.as_object().unwrap());
            assert_eq!(verdict == Pruning::Removed(vec!["v1".into()]), is_pruned, "{crd} {pin:?} {objects_left}");
        }
    }
}

//! `--runtime-config`: which built-in resources are served, and which storage is disabled. The most specific key decides, whatever the order.

use std::collections::BTreeMap;

use crate::catalog::Catalog;
use crate::config::diagnostic::{Located, Report, SourceLocation};
use crate::config::storage::values;
use crate::object::GroupResource;
use crate::routing::{DisabledStorage, Target};

const ALL: &str = "all";
const STAGES: [&str; 3] = ["ga", "beta", "alpha"];

#[derive(Default)]
pub struct RuntimeConfig {
    /// By what follows `api/`.
    stages: BTreeMap<String, bool>,
    versions: BTreeMap<(Target, String), Located<bool>>,
}

impl RuntimeConfig {
    pub(super) fn set(&mut self, item: &str, place: &SourceLocation) -> Result<(), String> {
        let (key, value) = item.split_once('=').map_or((item, ""), |(key, value)| (key.trim(), value.trim()));
        let value = match value {
            "" | "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => return Err(format!("the value of {key:?} must be true or false, not {value:?}")),
        };
        match key.strip_prefix("api/") {
            Some("legacy") => {}
            Some(stage) if stage == ALL || STAGES.contains(&stage) => _ = self.stages.insert(stage.to_owned(), value),
            core => {
                let key = core.filter(|rest| *rest == "v1" || rest.starts_with("v1/")).unwrap_or(key);
                let DisabledStorage { target, version } = values::disabled_storage(key)
                    .map_err(|message| format!("{message}, or api/all, api/ga, api/beta or api/alpha"))?;
                self.versions.insert((target, version), Located { value, place: place.clone() });
            }
        }
        Ok(())
    }

    /// `None` where the flag says nothing.
    fn verdict(&self, target: &Target, version: &str) -> Option<bool> {
        let named = |target: Target| self.versions.get(&(target, version.to_owned())).map(|key| key.value);
        let by_name = match target {
            Target::Group(_) => named(target.clone()),
            Target::Resource(name) => Target::all_covering(name).into_iter().find_map(named),
        };
        by_name.or_else(|| stage(version).into_iter().chain([ALL]).find_map(|stage| self.stages.get(stage).copied()))
    }

    pub fn serves(&self, name: &GroupResource, version: &str) -> bool {
        self.verdict(&Target::Resource(name.clone()), version) != Some(false)
    }

    pub fn enables(&self, rule: &DisabledStorage) -> bool {
        self.verdict(&rule.target, &rule.version) == Some(true)
    }

    /// What is disabled once the flag is laid over `declared`.
    pub fn apply(
        &self,
        declared: Vec<DisabledStorage>,
        catalog: &Catalog,
        report: &mut Report,
    ) -> Vec<DisabledStorage> {
        let mut candidates = declared;
        for ((target, version), key) in self.versions.iter().filter(|(_, key)| !key.value) {
            let rule = DisabledStorage { target: target.clone(), version: version.clone() };
            if resources_of(&rule, catalog).next().is_none() {
                report.warn(key.place.says(format!("{target} has no version {version:?}, so this has no effect")));
            }
            candidates.push(rule);
        }
        if self.stages.values().any(|enabled| !enabled) {
            for resource in catalog.iter() {
                let target = Target::Group(resource.name.group.clone());
                let names = resource.versions.iter().map(|version| &version.name);
                let disabled = names.filter(|version| self.verdict(&target, version) == Some(false));
                candidates.extend(disabled.map(|it| DisabledStorage { target: target.clone(), version: it.clone() }));
            }
        }
        let mut disabled = Vec::new();
        for rule in candidates.into_iter().filter(|rule| !self.enables(rule)) {
            // A list of what is disabled has no exceptions, so a group with one is spelled out.
            let has_exception = resources_of(&rule, catalog).any(|part| self.enables(&part));
            let parts = if has_exception { resources_of(&rule, catalog).collect() } else { vec![rule] };
            for part in parts {
                if !self.enables(&part) && !disabled.contains(&part) {
                    disabled.push(part);
                }
            }
        }
        disabled
    }
}

/// The rule, for each resource that it bears on.
fn resources_of<'a>(rule: &'a DisabledStorage, catalog: &'a Catalog) -> impl Iterator<Item = DisabledStorage> + 'a {
    let covered = catalog.iter().filter(|it| rule.target.covers(&it.name) && it.version(&rule.version).is_some());
    covered.map(|it| DisabledStorage { target: Target::Resource(it.name.clone()), version: rule.version.clone() })
}

/// `None` for a version that is not named as Kubernetes names its own.
fn stage(version: &str) -> Option<&'static str> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let rest = version.strip_prefix('v')?;
    STAGES.into_iter().find(|&stage| match stage {
        "ga" => is_number(rest),
        _ => rest.split_once(stage).is_some_and(|(major, minor)| is_number(major) && is_number(minor)),
    })
}

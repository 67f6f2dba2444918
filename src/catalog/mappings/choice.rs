//! Which of a kind's configs an object selects.

use std::sync::Arc;

use super::Config;
use super::config::Locationality;
use crate::object::Cause;
use crate::object::json::{self, Map, Value};

const INSTANCE_KIND: &str = "ComputeInstance";
const PLAIN_INSTANCE: &str = "google_compute_instance";
const TEMPLATED_INSTANCE: &str = "google_compute_instance_from_template";
const TEMPLATE_FIELD: &str = "spec.instanceTemplateRef";
const LOCATION_FIELD: &str = "spec.location";

/// The configs of one kind, sorted by name.
#[derive(Debug, PartialEq)]
pub struct KindConfigs {
    configs: Vec<Arc<Config>>,
    chosen_by_template: bool,
}

impl KindConfigs {
    pub(super) fn new(kind: &str, configs: Vec<Arc<Config>>) -> Self {
        Self { configs, chosen_by_template: kind == INSTANCE_KIND }
    }

    pub fn all(&self) -> &[Arc<Config>] {
        &self.configs
    }

    pub fn select(&self, object: &Map) -> Result<&Arc<Config>, Cause> {
        let spec = |name| json::at(object, &["spec", name]).filter(|value| !value.is_null());
        match &self.configs[..] {
            [only] => Ok(only),
            _ if self.chosen_by_template => self.by_template(spec("instanceTemplateRef")),
            _ => self.by_location(spec("location")),
        }
    }

    fn by_template(&self, reference: Option<&Value>) -> Result<&Arc<Config>, Cause> {
        let wanted = match reference {
            None => PLAIN_INSTANCE,
            Some(Value::Object(_)) => TEMPLATED_INSTANCE,
            Some(other) => return Err(self.refuse(TEMPLATE_FIELD, Some(other), "must be a map")),
        };
        let found = self.configs.iter().find(|config| config.name == wanted);
        found.ok_or_else(|| self.refuse(TEMPLATE_FIELD, reference, &format!("selects {wanted}, which is not mapped")))
    }

    fn by_location(&self, location: Option<&Value>) -> Result<&Arc<Config>, Cause> {
        let refuse = |why: &str| self.refuse(LOCATION_FIELD, location, why);
        let text = location.ok_or_else(|| refuse("it selects the resource config"))?.as_str();
        let wanted = Locationality::of(text.ok_or_else(|| refuse("must be a string"))?)
            .ok_or_else(|| refuse("must be global, a region (us-east1) or a zone (us-east1-b)"))?;
        let found = self.configs.iter().find(|config| config.locationality == Some(wanted));
        found.ok_or_else(|| refuse(&format!("is {}, and no resource config of this kind is", wanted.name())))
    }

    fn refuse(&self, field: &str, value: Option<&Value>, why: &str) -> Cause {
        let choices = self.configs.iter().map(|config| match config.locationality {
            Some(locationality) => format!("{} ({})", config.name, locationality.name()),
            None => config.name.clone(),
        });
        let why = format!("{why}; the choices are {}", choices.collect::<Vec<_>>().join(", "));
        match value {
            Some(value) => Cause::invalid(field, value.clone(), why),
            None => Cause::required(field, why),
        }
    }
}

//! What a caller sends to be written, and the first checks that it meets.

use std::sync::Arc;

use super::built_in::normalise;
use super::warnings::Warnings;
use super::{kinds, strategic};
use crate::catalog::builtin::messages::{Message, message_of};
use crate::catalog::unknown_fields;
use crate::object::json::{self, HasRoom, Map, Value};
use crate::object::name::split_api_version;
use crate::object::patch::{self, JsonPatch};
use crate::object::status::excerpt;
use crate::object::{Cause, CauseReason, Reason, Status, meta};
use crate::schema::Schema;
use crate::store::Footprint;

/// A document from a caller, in whichever encoding it came.
#[derive(Clone, Debug)]
pub struct Input {
    pub value: Value,
    /// The paths of the keys that came more than once.
    pub duplicates: Vec<String>,
    /// A protobuf field that was left out of `value`, for want of a name.
    pub unknown: Option<String>,
    /// As it was sent, if that was JSON.
    pub text: Option<Arc<str>>,
}

impl Input {
    /// About how much memory it takes.
    pub fn footprint(&self) -> usize {
        json::footprint(&self.value) + self.text.as_ref().map_or(0, |text| text.len())
    }
}

impl From<Value> for Input {
    fn from(value: Value) -> Self {
        Self { value, duplicates: Vec::new(), unknown: None, text: None }
    }
}

pub(super) fn members_of(value: Value, role: &str) -> Result<Map, Status> {
    match value {
        Value::Object(members) => Ok(members),
        other => {
            Err(Status::bad_request(format_args!("{role} must be a JSON object, not {}", json::type_name(&other))))
        }
    }
}

pub enum Change {
    Replace(Input),
    MergePatch(Input),
    JsonPatch(Input),
    StrategicMergePatch(Input),
    Apply(Input),
}

impl Change {
    pub fn input(&self) -> &Input {
        let (Self::Replace(input)
        | Self::MergePatch(input)
        | Self::JsonPatch(input)
        | Self::StrategicMergePatch(input)
        | Self::Apply(input)) = self;
        input
    }
}

/// A change that is well-formed, and can be made again at each attempt.
pub(super) enum Edit {
    Replace(Map),
    Patch { patch: Patch, duplicates: Vec<String> },
    Apply(Map),
}

pub(super) enum Patch {
    Merge(Map),
    Operations(JsonPatch),
    /// With the message of the kind, if that has one.
    Strategic(Map, Option<&'static Message>),
}

impl Patch {
    pub fn merge(value: Value) -> Result<Self, Status> {
        members_of(value, "a merge patch").map(Self::Merge)
    }

    pub fn operations(value: Value) -> Result<Self, Status> {
        JsonPatch::new(value).map(Self::Operations)
    }

    pub fn apply(&self, mut target: Map, footprint: &Footprint) -> Result<Map, Status> {
        match self {
            Self::Merge(changes) => {
                patch::merge(&mut target, changes);
                Ok(target)
            }
            Self::Operations(operations) => footprint.count_growth(|has_room| operations.apply(target, has_room))?,
            Self::Strategic(changes, message) => strategic::apply(target, changes, *message),
        }
    }
}

pub(super) fn no_strategic_merge() -> Status {
    let message = "a strategic merge patch is only for built-in kinds; send a merge patch, a JSON patch or an apply";
    Status::new(Reason::UnsupportedMediaType, message)
}

/// kube-apiserver reads what is applied as YAML, and on that way `1.0` becomes `1`.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(members) => members.values_mut().for_each(drop_zero_fractions),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().and_then(|real| real.to_string().parse::<i64>().ok()) {
                *value = whole.into();
            }
        }
        _ => {}
    }
}

/// Gives the paths of the unknown fields that it has dropped.
fn prune_crd(crd: &mut Map) -> impl Iterator<Item = String> + use<> {
    unknown_fields::prune(crd).into_iter().map(|fault| fault.field)
}

/// Takes in the documents of an endpoint or of its subresource.
#[derive(Clone, Copy)]
pub(super) struct RequestDecoder<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub schema: Option<&'a Schema>,
    pub is_built_in: bool,
    /// For a built-in kind, the version of its protobuf message.
    pub message_version: Option<&'a str>,
    pub validation: FieldValidation,
    pub footprint: &'a Footprint,
}

impl RequestDecoder<'_> {
    pub fn edit(self, change: Change, warnings: &mut Warnings) -> Result<Edit, Status> {
        Ok(match change {
            Change::Replace(input) => Edit::Replace(self.whole(input, warnings)?),
            Change::MergePatch(Input { value, duplicates, .. }) => {
                Edit::Patch { patch: Patch::merge(value)?, duplicates }
            }
            Change::JsonPatch(Input { value, duplicates, .. }) => {
                Edit::Patch { patch: Patch::operations(value)?, duplicates }
            }
            Change::StrategicMergePatch(_) if !self.is_built_in => return Err(no_strategic_merge()),
            Change::StrategicMergePatch(Input { value, duplicates, .. }) => {
                let message = self.message_version.and_then(|version| Some(message_of(version, self.kind)?.message()));
                Edit::Patch { patch: Patch::Strategic(members_of(value, "a patch")?, message), duplicates }
            }
            Change::Apply(Input { mut value, duplicates, .. }) => {
                drop_zero_fractions(&mut value);
                let applied = members_of(value, "an applied configuration")?;
                self.check_type(&applied).map_err(Status::bad_request)?;
                if json::text(&applied, "kind") != self.kind {
                    return Err(Status::bad_request(format_args!("the applied kind must be {}", self.kind)));
                }
                self.judge(&duplicates, &[], warnings).map_err(Status::bad_request)?;
                if let Some(version) = self.message_version {
                    normalise(&mut applied.clone(), version).map_err(Status::bad_request)?;
                }
                // kube-apiserver's answer, whatever the field validation.
                if let Some(field) = self.is_crd().then(|| prune_crd(&mut applied.clone()).next()).flatten() {
                    let field = excerpt(&field, 1000);
                    return Err(Status::internal(format_args!(
                        "the object cannot be applied: .{field}: field not declared in schema"
                    )));
                }
                Edit::Apply(applied)
            }
        })
    }

    /// Pruned and defaulted.
    pub fn whole(self, input: Input, warnings: &mut Warnings) -> Result<Map, Status> {
        let mut object = members_of(input.value, "an object")?;
        // The typed clients of most languages leave these to the request.
        for (name, own) in [("apiVersion", self.api_version), ("kind", self.kind)] {
            if self.is_built_in && json::text(&object, name).is_empty() {
                object.insert(name.to_owned(), own.into());
            }
        }
        self.judge(&[], input.unknown.as_slice(), warnings).map_err(Status::bad_request)?;
        let accepted =
            self.footprint.count_growth(|room| self.accept(&mut object, &input.duplicates, warnings, room))?;
        accepted.map_err(Status::bad_request)?;
        Ok(object)
    }

    /// Pruned and defaulted.
    pub fn patched(
        self,
        current: &Map,
        patch: &Patch,
        duplicates: &[String],
        warnings: &mut Warnings,
    ) -> Result<Map, Status> {
        let mut patched = patch.apply(current.clone(), self.footprint)?;
        let accepted = self.footprint.count_growth(|room| self.accept(&mut patched, duplicates, warnings, room))?;
        // The patch was sound, so what is wrong with its result is Invalid, not a BadRequest.
        accepted.map_err(|why| {
            let cause = Cause::new(CauseReason::FieldValueInvalid, "patch", format!("its result is refused: {why}"));
            let name = json::text(meta::of(current), "name");
            Status::invalid(split_api_version(self.api_version).0, self.kind, name, vec![cause])
        })?;
        Ok(patched)
    }

    fn accept(
        self,
        object: &mut Map,
        duplicates: &[String],
        warnings: &mut Warnings,
        has_room: &mut HasRoom<'_>,
    ) -> Result<(), String> {
        self.check_type(object)?;
        let meta::Dropped { mut unknown, mut malformed } = meta::coerce(object);
        if let Some(schema) = self.schema.filter(|_| json::text(object, "kind") == self.kind) {
            unknown.extend(self.is_crd().then(|| prune_crd(object)).into_iter().flatten());
            let pruned = schema.prune(object);
            unknown.extend(pruned.unknown);
            malformed.extend(pruned.malformed);
            schema.apply_defaults_within(object, has_room).map_err(|error| error.to_string())?;
        }
        if let Some(fault) = malformed.into_iter().next() {
            return Err(fault);
        }
        self.normalise(object)?;
        self.judge(duplicates, &unknown, warnings)
    }

    /// Spells and defaults a built-in kind. An object of another kind is left for validation to refuse.
    pub fn normalise(self, object: &mut Map) -> Result<(), String> {
        if self.is_built_in && json::text(object, "kind") == self.kind {
            self.message_version.map_or(Ok(()), |version| normalise(object, version))?;
            kinds::apply_defaults(object, self.message_version);
        }
        Ok(())
    }

    /// No structural schema can describe one, since the schemas in it nest without end.
    fn is_crd(self) -> bool {
        (self.api_version, self.kind) == ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    }

    fn check_type(self, object: &Map) -> Result<(), String> {
        if json::text(object, "kind").is_empty() {
            return Err(format!("the object has no kind; it must be {}", self.kind));
        }
        match json::text(object, "apiVersion") {
            same if same == self.api_version => Ok(()),
            other => Err(format!(
                "the object's apiVersion is {:?}, but this request is for {}",
                excerpt(other, 200),
                self.api_version
            )),
        }
    }

    fn judge(self, duplicates: &[String], unknown: &[String], warnings: &mut Warnings) -> Result<(), String> {
        let duplicates = duplicates.iter().map(|path| format!("duplicate field {path:?}"));
        let faults = duplicates.chain(unknown.iter().map(|path| format!("unknown field {path:?}")));
        match self.validation {
            FieldValidation::Ignore => {}
            FieldValidation::Warn => warnings.extend(faults),
            FieldValidation::Strict => {
                let mut listed = Warnings::default();
                listed.extend(faults);
                let listed = listed.into_vec();
                if !listed.is_empty() {
                    return Err(format!("strict decoding error: {}", listed.join(", ")));
                }
            }
        }
        Ok(())
    }
}

/// What a write does about unknown and duplicate fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldValidation {
    #[default]
    Warn,
    Ignore,
    Strict,
}

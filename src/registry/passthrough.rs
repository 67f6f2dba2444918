//! Writes for a frontend with a registry of its own: the text is stored as given, under the key that the request names.

use super::caller::{Caller, Review, bytes_held_for};
use super::change::{self, Change, Input, Patch};
use super::create::refuse_version;
use super::options::{UpdateOptions, WriteOptions};
use super::warnings::Warnings;
use super::{ResourceHandler, Written};
use crate::object::json::{self, Map, Value, splice};
use crate::object::{Object, ResourceVersion, Status, meta};
use crate::store::{Action, Content, Current, Decider, ObjectName, Outcome, Start};

/// An object as a caller wants it stored.
#[derive(Clone)]
struct Given {
    /// Without the resource version.
    content: String,
    version: String,
}

impl Given {
    fn of(input: Input) -> Result<(Self, Map), Status> {
        if let Some(path) =
            input.duplicates.iter().find(|path| ["metadata", "metadata.resourceVersion"].contains(&&***path))
        {
            return Err(Status::bad_request(format_args!("the object has {path} twice")));
        }
        let text = input.text.unwrap_or_else(|| json::to_string(&input.value).into());
        let tree = change::members_of(input.value, "an object")?;
        Ok((Self::new(&text, &tree)?, tree))
    }

    fn new(text: &str, tree: &Map) -> Result<Self, Status> {
        if tree.get("metadata").is_some_and(|metadata| !metadata.is_object()) {
            return Err(Status::bad_request("metadata must be an object, since it carries the resource version"));
        }
        let version = match meta::of(tree).get("resourceVersion") {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(version)) => version.clone(),
            Some(_) => return Err(Status::bad_request("metadata.resourceVersion must be a string")),
        };
        Ok(Self { content: splice::without(text.trim(), &["metadata"], "resourceVersion").into_owned(), version })
    }
}

impl ResourceHandler {
    pub(super) async fn create_verbatim(
        &self,
        namespace: &str,
        name: &str,
        input: Input,
        options: &WriteOptions,
    ) -> Result<Written, Status> {
        let (given, tree) = Given::of(input)?;
        refuse_version(&tree)?;
        let name = if name.is_empty() { json::text(meta::of(&tree), "name") } else { name };
        let name = self.object_name(self.namespace_or_own(namespace, &tree), name)?;
        let object = self.insert(&name, Content::Verbatim(given.content), options).await?;
        Ok(Written { object, created: true, deleted: false, warnings: self.first_warnings().into_vec() })
    }

    pub(super) async fn update_verbatim<'a>(
        &'a self,
        name: &'a ObjectName,
        change: Option<Change>,
        caller: Option<&'a mut dyn Caller>,
        options: &'a UpdateOptions,
    ) -> Result<Written, Status> {
        let edit = match change {
            None => Edit::Proposed,
            Some(Change::Replace(input)) => Edit::Replace(Given::of(input)?.0),
            Some(Change::MergePatch(input)) => Edit::Patch(Patch::merge(input.value)?),
            Some(Change::JsonPatch(input)) => Edit::Patch(Patch::operations(input.value)?),
            Some(Change::StrategicMergePatch(_)) => return Err(super::change::no_strategic_merge()),
            Some(Change::Apply(_)) => {
                let resource = &self.resource().name;
                return Err(Status::bad_request(format_args!(
                    "{resource} is Passthrough, so its frontend manages fields: apply there, and send the result"
                )));
            }
        };
        let warnings = Warnings::default();
        let mut update = Update { endpoint: self, name: name.name.as_str(), edit, caller, options, warnings };
        let outcome = self.store.update(name, &self.form, options.write.dry_run, &mut update).await?;
        let created = matches!(outcome, Outcome::Created(_));
        Ok(Written { object: outcome.into_object(), created, deleted: false, warnings: update.warnings.into_vec() })
    }
}

enum Edit {
    Replace(Given),
    Patch(Patch),
    Proposed,
}

struct Update<'a> {
    endpoint: &'a ResourceHandler,
    name: &'a str,
    edit: Edit,
    caller: Option<&'a mut dyn Caller>,
    options: &'a UpdateOptions,
    warnings: Warnings,
}

impl Decider for Update<'_> {
    fn start(&self) -> Start {
        if self.caller.is_some() { Start::Latest } else { Start::Guess }
    }

    async fn decide(&mut self, current: Option<Current<'_>>) -> Result<Action, Status> {
        let (held_bytes, current) = (bytes_held_for(current), current.map(|current| current.object));
        let Self { endpoint, name, options, .. } = *self;
        self.warnings = endpoint.first_warnings();
        match current {
            Some(current) => endpoint.check(&options.preconditions, current, name)?,
            None => endpoint.check_absent(options.allow_create, options, name)?,
        }
        let mut ttl = options.write.ttl;
        let given = match (&self.edit, &mut self.caller) {
            (Edit::Replace(given), _) => given.clone(),
            (Edit::Patch(patch), _) => {
                let current = current.ok_or_else(|| endpoint.not_found(name))?;
                options.write.footprint.count_current(Some(current))?;
                let patched = patch.apply(current.tree()?, &self.options.write.footprint)?;
                Given::new(&splice::in_order_of(current.json(), &patched), &patched)?
            }
            (Edit::Proposed, Some(caller)) => {
                let (input, own_ttl) = caller.propose(current, held_bytes).await?;
                ttl = own_ttl.unwrap_or(ttl);
                Given::of(input)?.0
            }
            (Edit::Proposed, None) => {
                return Err(Status::bad_request("give one of replace, merge_patch and json_patch"));
            }
        };
        if ResourceVersion::parse(&given.version)?.is_some() {
            endpoint.check_version(&given.version, current.ok_or_else(|| endpoint.gone(name))?, name)?;
        }
        if let Some(caller) = self.caller.as_mut().filter(|caller| caller.wants_review()) {
            let new = Object::new(&given.content, current.and_then(Object::version));
            let review = Review { old: current.cloned(), new, removes: false };
            self.warnings.extend(caller.review(review, held_bytes + given.content.len()).await?);
        }
        Ok(Action::Put(Content::Verbatim(given.content), ttl))
    }
}

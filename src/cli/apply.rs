//! `stowage apply`: server-side apply, or a replace where the resource is Passthrough.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use tonic::Status;

use super::client::{Client, ClientArgs, causes, is_missing, refused};
use super::json_text::{default_metadata, without_metadata};
use super::manifests::{self, Manifest};
use super::names::{Names, Type};
use super::output::{self, Failures, inline};
use super::progress::Progress;
use super::selection::DryRunArgs;
use super::{Error, print};
use crate::api::guaranteed_update_request::Change;
use crate::api::{Document, Format, GetRequest, GuaranteedUpdateRequest, GuaranteedUpdateResponse, WriteOptions};
use crate::object::json::{self, Value, scan};
use crate::object::name::split_api_version;

/// A replica other than the one that took a CRD learns of it a moment later.
const CATALOG_PAUSE: Duration = Duration::from_millis(100);
const CATALOG_ATTEMPTS: usize = 30;

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// A YAML or JSON file, a directory of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// Read the directories inside a directory too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The namespace of objects that name none [default: default]
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// The owner of the applied fields
    #[arg(long, value_name = "NAME", default_value = "stowage", value_parser = NonEmptyStringValueParser::new())]
    field_manager: String,
    /// Take fields that another manager owns
    #[arg(long)]
    force_conflicts: bool,
    /// Accepted as kubectl's; every apply is server-side
    #[arg(long = "server-side", hide = true)]
    _server_side: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    client: ClientArgs,
}

struct Applier<'a> {
    args: &'a ApplyArgs,
    client: &'a Client,
    names: Names,
    /// The group and kind of each CRD that was applied, and has not been waited for.
    declared: Vec<(String, String)>,
}

pub async fn apply(args: ApplyArgs) -> Result<(), Error> {
    let mut failures = Failures::default();
    let sources = manifests::read(&args.files, args.recursive, &mut failures);
    let mut manifests = manifests::parse(&sources, &mut failures)?;
    manifests.sort_by_key(|manifest| !manifest.is_crd());
    let client = args.client.connect().await?;
    let mut applier =
        Applier { args: &args, client: &client, names: Names::fetch(&client).await?, declared: Vec::new() };
    let progress = Progress::new("applied");
    for (done, manifest) in (1..).zip(&manifests) {
        match applier.apply(manifest).await {
            Ok(line) => print(&format!("{}{}\n", inline(&line), args.dry_run.suffix()))?,
            Err(error) => failures.report(error),
        }
        if client.is_lost() {
            return Err(Error::new(format_args!(
                "stopped at object {done} of {}; it is safe to run again",
                manifests.len()
            )));
        }
        progress.set(done, Some(manifests.len() as u64));
    }
    failures.verdict()
}

impl Applier<'_> {
    /// Says what became of the object.
    async fn apply(&mut self, manifest: &Manifest<'_>) -> Result<String, Error> {
        let Manifest { place, api_version, kind, name, .. } = manifest;
        let (group, version) = split_api_version(api_version);
        let declared = self.declared.iter().position(|it| (&*it.0, &it.1) == (group, kind));
        if declared.is_some() && self.names.of_kind(api_version, kind).is_err() {
            if self.args.dry_run.is_on() {
                output::warn([format_args!("{}: not checked, since a dry run does not store its CRD", place.of(""))]);
                let (group, version, kind) = (group.to_owned(), version.to_owned(), kind.clone());
                let of = Type { resource: String::new(), group, version, kind, namespaced: false, passthrough: false };
                return Ok(format!("{} created", of.label(name)));
            }
            self.declared.retain(|it| (&*it.0, &it.1) != (group, kind));
            self.wait_for(manifest).await?;
        }
        let of = self.names.of_kind(api_version, kind).map_err(|why| place.error("kind", why))?;
        let namespace = manifest.namespace(&of, self.args.namespace.as_deref())?;
        let outcome = self.write(manifest, &of, namespace).await.map_err(|status| refusal(manifest, &of, status))?;
        if manifest.is_crd() {
            let text = |path: &[&str]| scan::at(&manifest.text, path).and_then(scan::string).unwrap_or_default().into();
            self.declared.push((text(&["spec", "group"]), text(&["spec", "names", "kind"])));
        }
        Ok(format!("{} {outcome}", of.label(name)))
    }

    async fn wait_for(&mut self, manifest: &Manifest<'_>) -> Result<(), Error> {
        for _ in 0..CATALOG_ATTEMPTS {
            self.names = Names::fetch(self.client).await?;
            if self.names.of_kind(&manifest.api_version, &manifest.kind).is_ok() {
                break;
            }
            tokio::time::sleep(CATALOG_PAUSE).await;
        }
        Ok(())
    }

    async fn write(&self, manifest: &Manifest<'_>, of: &Type, namespace: String) -> Result<&'static str, Status> {
        let request = GuaranteedUpdateRequest {
            resource: of.resource.clone(),
            version: of.version.clone(),
            namespace,
            name: manifest.name.clone(),
            format: Format::Json.into(),
            options: Some(WriteOptions {
                dry_run: self.args.dry_run.is_on(),
                field_manager: self.args.field_manager.clone(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let before = self.current(&request).await?;
        // What `get` printed of an object can be applied where it does not exist.
        let stale: &[&str] = if before.is_none() { &["resourceVersion"] } else { &[] };
        let text = without_metadata(&manifest.text, stale);
        let response = if of.passthrough {
            let text = replacement(text, &request.namespace, before.as_deref(), manifest.is_from_yaml());
            let change = Some(Change::Replace(Document::json(text)));
            self.update(GuaranteedUpdateRequest { change, allow_create: true, ..request }).await?
        } else {
            let owned: &[&str] = if before.is_none() { &["managedFields", "uid"] } else { &["managedFields"] };
            let change = Some(Change::Apply(Document::json(without_metadata(&text, owned))));
            self.update(GuaranteedUpdateRequest { change, force: self.args.force_conflicts, ..request }).await?
        };
        output::warn(response.warnings.iter().map(|warning| format!("{}: {warning}", manifest.place.of(""))));
        if drops_status(&manifest.text, response.object.as_ref().and_then(Document::as_json).unwrap_or_default()) {
            let advice =
                "only its subresource writes that, and `stowage undelete` brings a deleted object back with it";
            output::warn([format_args!("{}: the status is not applied: {advice}", manifest.place.of("status"))]);
        }
        let content = |text: &str| without_metadata(text, &["managedFields", "resourceVersion"]);
        Ok(match before.as_deref().map(content) {
            _ if response.created => "created",
            _ if response.deleted => "deleted",
            before if before == response.object.as_ref().and_then(Document::as_json).map(content) => "unchanged",
            _ => "configured",
        })
    }

    async fn current(&self, update: &GuaranteedUpdateRequest) -> Result<Option<String>, Status> {
        let GuaranteedUpdateRequest { resource, version, namespace, name, format, .. } = update.clone();
        let request = GetRequest { resource, version, namespace, name, format, ..Default::default() };
        match self.client.call(self.client.storage().get(request)).await {
            Ok(response) => Ok(response.object.as_ref().and_then(Document::as_json).map(str::to_owned)),
            Err(status) if is_missing(&status) => Ok(None),
            Err(status) => Err(status),
        }
    }

    async fn update(&self, request: GuaranteedUpdateRequest) -> Result<GuaranteedUpdateResponse, Status> {
        self.client.call(self.client.storage().guaranteed_update(request)).await
    }
}

/// Generators leave a status of empty values, which says nothing.
fn drops_status(manifest: &str, stored: &str) -> bool {
    fn is_lost(given: &Value, stored: &Value) -> bool {
        match given {
            Value::Object(members) => members.iter().any(|(name, value)| is_lost(value, &stored[name])),
            _ => {
                given != stored
                    && ![Value::Null, "".into(), 0.into(), false.into(), Value::Array(Vec::new())].contains(given)
            }
        }
    }
    let [given, stored] = [manifest, stored]
        .map(|text| scan::at(text, &["status"]).and_then(|it| json::parse(it.as_bytes()).ok()).unwrap_or_default());
    is_lost(&given, &stored)
}

/// The whole text to store. It keeps the managed fields, which `get` does not show.
fn replacement(mut text: String, namespace: &str, before: Option<&str>, is_from_yaml: bool) -> String {
    if !namespace.is_empty() {
        default_metadata(&mut text, "namespace", &Value::from(namespace).to_string());
    }
    let Some(before) = before else { return text };
    if let Some(managed) = scan::at(before, &["metadata", "managedFields"]) {
        default_metadata(&mut text, "managedFields", managed);
    }
    // YAML has lost the order of members and the spelling of numbers, and that is no change.
    let tree = |text: &str| json::parse(without_metadata(text, &["resourceVersion"]).as_bytes()).ok();
    let spelled = |text| tree(text).as_ref().map(json::to_string);
    if is_from_yaml && spelled(&text) == spelled(before) { before.to_owned() } else { text }
}

/// Names the line of the first field at fault.
fn refusal(manifest: &Manifest, of: &Type, status: Status) -> Error {
    let (causes, label) = (causes(&status), inline(&of.label(&manifest.name)).into_owned());
    let text = |cause: &Value, name: &str| cause[name].as_str().unwrap_or_default().to_owned();
    // A value of the wrong type has no cause, but one part of its message is the field.
    let from_message = || status.message().split(": ").find(|part| !part.contains(' ')).unwrap_or_default().to_owned();
    let field = causes.first().map_or_else(from_message, |cause| text(cause, "field"));
    let field = field.trim_start_matches('.');
    if !causes.iter().any(|cause| cause["reason"] == "FieldManagerConflict") {
        return manifest.place.error(field, format_args!("{label}: {}", refused(status)));
    }
    let line = |cause| format!("  {}: {}\n", inline(&text(cause, "field")), inline(&text(cause, "message")));
    let lines: String = causes.iter().map(line).collect();
    manifest
        .place
        .error(field, format_args!("{label} has fields that others own:\n{lines}  --force-conflicts takes them"))
}

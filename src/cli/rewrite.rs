//! `stowage rewrite`: progress on standard error, and the report on standard output.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::client::{Client, ClientArgs, refused};
use super::listing::ReportArgs;
use super::names::{self, Names};
use super::output::{self, Failures};
use super::progress::Progress;
use super::{Error, key_check};
use crate::api::{ListPlacementsRequest, RewriteRequest, RewriteResponse};

const INTERRUPTED: &str = "interrupted";

#[derive(clap::Args)]
pub struct RewriteArgs {
    /// <plural>.<group>, or any other name that fits one resource
    #[arg(required_unless_present_any = ["all", "check"])]
    resource: Option<String>,
    /// Every resource that has objects
    #[arg(long, conflicts_with_all = ["resource", "resume", "forget_key"])]
    all: bool,
    /// Write nothing, but exit with 1 while anything is left under an old key, in an old copy or in the history
    #[arg(long, conflicts_with_all = ["resume", "forget_key", "prune"])]
    check: bool,
    /// Report what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on with an interrupted pass, from the token that it printed
    #[arg(long, value_name = "TOKEN")]
    resume: Option<String>,
    /// Change the objects' key or media type although a kube-apiserver serves them too. Every one must be able to read them
    #[arg(long)]
    despite_kube_apiserver: bool,
    /// Rewrite an object even if that drops stored fields which the CRD's storage version lacks
    #[arg(long)]
    prune: bool,
    /// Give up the lost secret of a key, such as aesgcm:key1 or kms:vault:KEY_ID. Objects under the lost one count as damaged
    #[arg(long, value_name = "PROVIDER:NAME")]
    forget_key: Option<String>,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn rewrite(args: RewriteArgs) -> Result<(), Error> {
    let client = args.client.connect().await?;
    let resource = match &args.resource {
        Some(given) => names::whole(&client, given).await?,
        None => String::new(),
    };
    if args.check {
        return key_check::check(&client, resource, &args.report).await;
    }
    if args.all {
        return all(&args, &client).await;
    }
    let last = pass(&args, &client, resource.clone()).await?;
    args.report.say(report(&last, args.dry_run).trim_end())?;
    args.report.finish(&as_json(&resource, &last))?;
    verdict(&last)
}

async fn all(args: &RewriteArgs, client: &Client) -> Result<(), Error> {
    let names = Names::fetch(client).await?;
    if names.incomplete {
        return Err(Error::new("the server has not loaded its stored CRDs, so not every resource is known"));
    }
    let placements = client
        .call(client.admin().list_placements(ListPlacementsRequest::default()))
        .await
        .map_err(refused)?
        .placements;
    let (mut total, mut documents, mut failures) = (RewriteResponse::default(), Vec::new(), Failures::default());
    for resource in placements.into_iter().map(|it| it.resource) {
        if names.all().all(|it| it.resource != resource) {
            output::warn([format_args!("{resource} is passed over, since the server does not serve it")]);
            continue;
        }
        let failed = |error: Error| Error::new(format_args!("{resource}: {error}"));
        match pass(args, client, resource.clone()).await {
            Err(error) if client.is_lost() || error.message.starts_with(INTERRUPTED) => return Err(failed(error)),
            Err(error) => failures.report(failed(error)),
            Ok(last) => {
                args.report.say(format_args!(
                    "{resource}: {} of {} {}",
                    last.rewritten,
                    last.examined,
                    rewritten(args.dry_run)
                ))?;
                verdict(&last).err().into_iter().for_each(|error| failures.report(failed(error)));
                documents.push(as_json(&resource, &last));
                add(&mut total, last);
            }
        }
    }
    args.report.say(format_args!("\n{}", report(&total, args.dry_run).trim_end()))?;
    args.report.finish(&documents.into())?;
    failures.verdict()
}

fn add(total: &mut RewriteResponse, more: RewriteResponse) {
    for (sum, count) in [
        (&mut total.examined, more.examined),
        (&mut total.old_version, more.old_version),
        (&mut total.old_media_type, more.old_media_type),
        (&mut total.old_encryption, more.old_encryption),
        (&mut total.old_managed_fields, more.old_managed_fields),
        (&mut total.rewritten, more.rewritten),
        (&mut total.unreadable, more.unreadable),
        (&mut total.failed, more.failed),
    ] {
        *sum += count;
    }
    for (sums, counts) in
        [(&mut total.found_by_version, more.found_by_version), (&mut total.found_by_key, more.found_by_key)]
    {
        counts.into_iter().for_each(|(name, count)| *sums.entry(name).or_default() += count);
    }
}

/// Gives its last response.
async fn pass(args: &RewriteArgs, client: &Client, resource: String) -> Result<RewriteResponse, Error> {
    let mut token = args.resume.clone().unwrap_or_default();
    let request = RewriteRequest {
        resource,
        dry_run: args.dry_run,
        resume_token: token.clone(),
        despite_kube_apiserver: args.despite_kube_apiserver,
        prune: args.prune,
        forget_key: args.forget_key.clone().unwrap_or_default(),
    };
    let mut responses = client.call(client.admin().rewrite(request)).await.map_err(refused)?;
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let progress = Progress::new("examined");
    let why = loop {
        let response = tokio::select! {
            _ = &mut interrupt => break INTERRUPTED.to_owned(),
            response = responses.message() => match response {
                Ok(Some(response)) => response,
                Ok(None) => break "the server ended the call early".to_owned(),
                Err(error) => break refused(client.explain(error)).to_string(),
            },
        };
        for left in &response.left {
            let what = if left.unreadable { "cannot read" } else { "cannot rewrite" };
            output::note(format_args!("{what} {}: {}", left.key, left.reason));
        }
        progress.set(response.examined, Some(response.examined.saturating_add(response.remaining)));
        if response.done {
            return Ok(response);
        }
        token = response.resume_token;
    };
    let advice = if token.is_empty() || args.all {
        "it is safe to run again".to_owned()
    } else {
        format!("go on with --resume {token}")
    };
    Err(Error::new(format_args!("{why}; {advice}")))
}

fn rewritten(dry_run: bool) -> &'static str {
    if dry_run { "would be rewritten" } else { "rewritten" }
}

fn as_json(resource: &str, last: &RewriteResponse) -> Value {
    json!({
        "resource": resource, "examined": last.examined, "byVersion": last.found_by_version, "byKey": last.found_by_key,
        "oldVersion": last.old_version, "oldMediaType": last.old_media_type, "oldEncryption": last.old_encryption,
        "oldManagedFields": last.old_managed_fields, "rewritten": last.rewritten, "unreadable": last.unreadable,
        "failed": last.failed, "prunedStoredVersions": last.pruned_stored_versions,
    })
}

fn report(last: &RewriteResponse, dry_run: bool) -> String {
    let versions = last.found_by_version.keys().map(|it| "  in ".len() + it.len());
    let width =
        versions.chain(last.found_by_key.keys().map(|it| "  under ".len() + it.len())).max().unwrap_or(0).clamp(24, 80);
    let line = |label: &str, value: &dyn std::fmt::Display| format!("{label:<width$} {value}\n");
    let mut text = line("examined", &last.examined);
    for (version, count) in last.found_by_version.iter().collect::<BTreeMap<_, _>>() {
        text += &line(&format!("  in {}", output::inline(version)), count);
    }
    for (key, count) in BTreeMap::from_iter(&last.found_by_key)
        .into_iter()
        .filter(|_| last.found_by_key.keys().any(|it| it != "identity"))
    {
        text += &line(&format!("  under {}", output::inline(key)), count);
    }
    for (label, count) in [
        ("old version", last.old_version),
        ("old media type", last.old_media_type),
        ("old encryption", last.old_encryption),
        ("old managed fields", last.old_managed_fields),
        (rewritten(dry_run), last.rewritten),
        ("unreadable", last.unreadable),
        ("failed", last.failed),
    ] {
        text += &line(label, &count);
    }
    if !last.pruned_stored_versions.is_empty() {
        let verb = if dry_run { "would lose" } else { "lost" };
        text += &line("storedVersions", &format_args!("{verb} {}", last.pruned_stored_versions.join(", ")));
    }
    text
}

fn verdict(last: &RewriteResponse) -> Result<(), Error> {
    match (last.unreadable.saturating_add(last.failed), &last.stored_versions_kept_because) {
        (0, why) if why.is_empty() => Ok(()),
        (0, why) => Err(Error::new(format_args!("status.storedVersions is not pruned: {why}"))),
        (left, _) if left > last.examined => Err(Error::new(format_args!("{left} objects are left as they were"))),
        (left, _) => Err(Error::new(format_args!("{left} of {} objects are left as they were", last.examined))),
    }
}

//! `stowage rewrite`: progress on standard error, and the report on standard output.

use std::collections::BTreeMap;

use super::client::{ClientArgs, refused};
use super::progress::Progress;
use super::{Error, names, output, print};
use crate::api::{RewriteRequest, RewriteResponse};

#[derive(clap::Args)]
pub struct RewriteArgs {
    /// <plural>.<group>, or any other name that fits one resource
    resource: String,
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
    /// Give up the lost secret of a key, such as aesgcm:key1, for the server's. Objects under the lost one count as damaged
    #[arg(long, value_name = "PROVIDER:NAME")]
    forget_key: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn rewrite(args: RewriteArgs) -> Result<(), Error> {
    let client = args.client.connect().await?;
    let mut token = args.resume.unwrap_or_default();
    let resource = names::whole(&client, &args.resource).await?;
    let request = RewriteRequest {
        resource,
        dry_run: args.dry_run,
        resume_token: token.clone(),
        despite_kube_apiserver: args.despite_kube_apiserver,
        prune: args.prune,
        forget_key: args.forget_key.unwrap_or_default(),
    };
    let mut responses = client.call(client.admin().rewrite(request)).await.map_err(refused)?;
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let progress = Progress::new("examined");
    let why = loop {
        let response = tokio::select! {
            _ = &mut interrupt => break "interrupted".to_owned(),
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
            print(&report(&response, args.dry_run))?;
            return verdict(&response);
        }
        token = response.resume_token;
    };
    let advice =
        if token.is_empty() { "it is safe to run again".to_owned() } else { format!("go on with --resume {token}") };
    Err(Error::new(format_args!("{why}; {advice}")))
}

fn report(last: &RewriteResponse, dry_run: bool) -> String {
    let line = |label: &str, value: &dyn std::fmt::Display| format!("{label:<24} {value}\n");
    let mut text = line("examined", &last.examined);
    for (version, count) in last.found_by_version.iter().collect::<BTreeMap<_, _>>() {
        text += &line(&format!("  in {}", output::inline(version)), count);
    }
    for (label, count) in [
        ("old version", last.old_version),
        ("old media type", last.old_media_type),
        ("old encryption", last.old_encryption),
        ("old managed fields", last.old_managed_fields),
        (if dry_run { "would be rewritten" } else { "rewritten" }, last.rewritten),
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

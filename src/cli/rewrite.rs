//! `stowage rewrite`: progress on standard error, and the report on standard output.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::client::ClientArgs;
use super::{Error, print};
use crate::grpc::api::admin_client::AdminClient;
use crate::grpc::api::{RewriteRequest, RewriteResponse};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct RewriteArgs {
    /// <plural>.<group>, or <plural> in the core group
    resource: String,
    /// Report what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on with an interrupted pass, from the token that it printed
    #[arg(long, value_name = "TOKEN")]
    resume: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn rewrite(args: RewriteArgs) -> Result<(), Error> {
    let mut admin = AdminClient::new(args.client.connect().await?);
    let mut token = args.resume.unwrap_or_default();
    let request = RewriteRequest { resource: args.resource, dry_run: args.dry_run, resume_token: token.clone() };
    let mut responses = admin.rewrite(request).await.map_err(|error| Error::new(error.message()))?.into_inner();
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let mut last_shown: Option<Instant> = None;
    let why = loop {
        let response = tokio::select! {
            _ = &mut interrupt => break "interrupted".to_owned(),
            response = responses.message() => match response {
                Ok(Some(response)) => response,
                Ok(None) => break "the server ended the call early".to_owned(),
                Err(error) => break error.message().to_owned(),
            },
        };
        for left in &response.left {
            let what = if left.unreadable { "cannot read" } else { "cannot rewrite" };
            let _ = writeln!(io::stderr(), "{what} {}: {}", left.key, left.reason);
        }
        if response.done || last_shown.is_none_or(|shown| shown.elapsed() >= PROGRESS_INTERVAL) {
            last_shown = Some(Instant::now());
            let _ = writeln!(io::stderr(), "{} examined, {} to go", response.examined, response.remaining);
        }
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
        text += &line(&format!("  in {version}"), count);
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
        (left, _) => Err(Error::new(format_args!("{left} of {} objects are left as they were", last.examined))),
    }
}

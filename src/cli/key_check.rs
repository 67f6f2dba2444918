//! `stowage rewrite --check`: whether anything is left that an old encryption key is needed for.

use serde_json::json;

use super::client::Client;
use super::listing::ReportArgs;
use super::table::Table;
use super::top::{resource_of, usage};
use super::{Error, output};
use crate::api::usage_request::By;
use crate::api::usage_response::Row;
use crate::api::{UsageRequest, UsageResponse};

const MAX_ROWS: u32 = 5000;

/// An empty resource is all of them.
pub async fn check(client: &Client, resource: String, report: &ReportArgs) -> Result<(), Error> {
    let request = UsageRequest { by: By::EncryptionKey.into(), resource, limit: MAX_ROWS, ..Default::default() };
    let UsageResponse { mut rows, mut gaps, uncertain_bytes, .. } = usage(client, request).await?;
    if rows.len() == MAX_ROWS as usize || uncertain_bytes > 0 {
        gaps.push("there are too many resources and keys for one check: check each resource".to_owned());
    }
    rows.retain(|row| row.old_key || row.name != "identity" || (row.copy && row.objects > 0));
    rows.sort_by(|a, b| (&a.resource, &a.cluster, &a.name).cmp(&(&b.resource, &b.cluster, &b.name)));
    let mut table = Table::default();
    table.push(["RESOURCE", "CLUSTER", "KEY", "CURRENT", "OBJECTS", "IN HISTORY"]);
    for row in &rows {
        table.push([
            resource_of(row),
            row.cluster.clone(),
            row.name.clone(),
            (!row.old_key).to_string(),
            row.objects.to_string(),
            row.old_values.to_string(),
        ]);
    }
    report.say(if rows.is_empty() && gaps.is_empty() {
        "Nothing is encrypted.".to_owned()
    } else {
        table.take().trim_end().to_owned()
    })?;
    let left = Vec::from_iter(rows.iter().flat_map(remedies).chain(gaps));
    let describe = |it: &Row| {
        json!({
            "resource": it.resource, "cluster": it.cluster, "copy": it.copy, "key": it.name, "current": !it.old_key,
            "objects": it.objects, "inHistory": it.old_values,
        })
    };
    report.finish(&json!({"keys": Vec::from_iter(rows.iter().map(describe)), "left": left}))?;
    left.iter().for_each(output::note);
    if left.is_empty() { Ok(()) } else { Err(Error::new("an old key may still be needed")) }
}

fn remedies(
    Row { resource, cluster, copy, name: key, old_key, objects, old_values, .. }: &Row,
) -> impl Iterator<Item = String> {
    let live = match (objects, copy, old_key) {
        (0, ..) | (_, false, false) => None,
        (_, true, _) => Some(format!(
            "{objects} {resource} are in an old copy in cluster {cluster}: `stowage move {resource} --cleanup`"
        )),
        (_, false, true) => Some(format!("{objects} {resource} are under {key}: `stowage rewrite {resource}`")),
    };
    let history = format!(
        "{old_values} earlier values of {resource} under {key} are retained: `stowage compact --cluster {cluster}`"
    );
    live.into_iter().chain((*old_key && *old_values > 0).then_some(history))
}

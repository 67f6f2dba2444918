//! What an operator does in an emergency: see what fills a store, read a past state, and bring it back.

mod backups;
mod history;
mod keys;
mod snapshots;
mod space;
mod undelete;

use std::process::Command;

use api::guaranteed_update_request::Change as Edit;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

/// `words` are split at spaces.
fn offline(words: &str) -> Finished {
    Finished::run(Command::new(env!("CARGO_BIN_EXE_stowage")).args(words.split(' ')).env_remove("STOWAGE_SERVER"))
}

fn run(server: &Server, words: &str) -> Finished {
    offline(&format!("{words} --server {}", server.address()))
}

#[track_caller]
fn json_of(finished: Finished) -> Value {
    serde_json::from_str(&finished.success()).unwrap()
}

#[track_caller]
fn ask(server: &Server, words: &str) -> Value {
    json_of(run(server, &format!("{words} -o json")))
}

/// That member of each item.
fn column(items: &Value, member: &str) -> Value {
    items.as_array().unwrap().iter().map(|it| it.pointer(member).cloned().unwrap_or_default()).collect()
}

fn unversioned(mut object: Value) -> Value {
    object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    object
}

async fn patch_as(objects: &Objects, manager: &str, name: &str, patch: Value) -> Value {
    let subresource = if patch.get("status").is_some() { "status" } else { "" };
    let edit = |it: &mut api::GuaranteedUpdateRequest| {
        (it.options.get_or_insert_default().field_manager, it.subresource) = (manager.into(), subresource.into());
    };
    objects.update_with(name, Edit::MergePatch(document(&patch)), edit).await.unwrap()
}

/// Of widgets. A key's secret follows from its name.
fn encryption(keys: &[&str]) -> String {
    let key = |name| format!("{{name: {name}, secret: {}}}", BASE64_STANDARD.encode(format!("{name:.<32}")));
    format!(
        "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n\
         resources: [{{resources: [widgets.example.com], providers: [{{aesgcm: {{keys: [{}]}}}}]}}]\n",
        Vec::from_iter(keys.iter().map(key)).join(", ")
    )
}

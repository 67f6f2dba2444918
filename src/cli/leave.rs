//! `stowage leave`: the steps that point kube-apiserver at etcd itself again. It changes nothing.

use serde_json::{Value, json};

use super::configuration::ConfigurationArgs;
use super::error::Error;
use super::output::{self, inline, print};
use crate::config::{self, Snapshot};
use crate::control;
use crate::keyspace::{Leaving, StayingCluster};
use crate::object::{GroupResource, yaml};

#[derive(clap::Args)]
pub struct LeaveArgs {
    /// The form of the output [default: numbered steps]
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Form>,
    #[command(flatten)]
    configuration: ConfigurationArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Json,
    Yaml,
}

/// A sentence, and the commands or flags that go with it.
type Step = (&'static str, Vec<String>);

pub async fn leave(LeaveArgs { output, configuration }: LeaveArgs) -> Result<(), Error> {
    let snapshot = config::load(&configuration.inputs()).map_err(Error::new)?.snapshot;
    let mut leaving = control::plan_leaving(&snapshot).await.map_err(Error::new)?;
    let is_ready = leaving.obstacles.is_empty();
    if !is_ready {
        leaving.clusters.clear();
    }
    let flags = if is_ready { flags(&snapshot, &leaving) } else { Vec::new() };
    let steps = if is_ready { steps(&snapshot, &leaving, &flags) } else { Vec::new() };
    let document = || {
        let cluster = |StayingCluster { cluster, resources, bump }: &StayingCluster| json!({"name": cluster.name, "endpoints": cluster.endpoints(), "resources": resources, "bumpRevision": bump});
        json!({
            "ready": is_ready, "obstacles": leaving.obstacles, "warnings": leaving.warnings, "kubeApiserverFlags": flags,
            "clusters": leaving.clusters.values().map(cluster).collect::<Value>(),
            "steps": steps.iter().map(|(text, lines)| json!({"text": text, "lines": lines})).collect::<Value>(),
        })
    };
    match output {
        Some(Form::Json) => print(&format!("{:#}\n", document()))?,
        Some(Form::Yaml) => print(&yaml::to_string(&document()))?,
        None => {
            output::warn(leaving.warnings.iter().map(|it| inline(it)));
            leaving.obstacles.iter().try_for_each(|obstacle| print(&format!("{}\n", inline(obstacle))))?;
            for (number, (text, lines)) in (1..).zip(&steps) {
                let lines = String::from_iter(lines.iter().map(|line| format!("     {}\n", inline(line))));
                print(&format!("{number}. {text}\n{lines}"))?;
            }
        }
    }
    if is_ready { Ok(()) } else { Err(Error::new("kube-apiserver cannot leave yet; run this again afterwards")) }
}

fn flags(snapshot: &Snapshot, leaving: &Leaving) -> Vec<String> {
    let (default, prefix) = (&snapshot.rules.default.cluster.value, &snapshot.rules.default.prefix.value);
    let others = leaving.clusters.values().filter(|it| it.cluster != *default);
    let overrides = Vec::from_iter(others.flat_map(|it| {
        let names = it.resources.iter().map(|name| GroupResource::parse(name));
        names.map(|name| format!("{}/{}#{}", name.group, name.plural, it.cluster.endpoints().join(";")))
    }));
    let mut flags = vec![
        format!("--etcd-servers={}", default.endpoints().join(",")),
        format!("--etcd-prefix={}", if prefix.is_empty() { "/" } else { prefix }),
    ];
    flags.extend((!overrides.is_empty()).then(|| format!("--etcd-servers-overrides={}", overrides.join(","))));
    flags
}

fn steps(snapshot: &Snapshot, leaving: &Leaving, flags: &[String]) -> Vec<Step> {
    let restores = Vec::from_iter(leaving.clusters.values().filter_map(|it| {
        let (name, endpoints, bump) = (&it.cluster.name, it.cluster.endpoints(), it.bump?);
        Some([
            format!("etcdctl --endpoints {} snapshot save {name}.db", endpoints.first()?),
            format!("etcdutl snapshot restore {name}.db --bump-revision {bump} --mark-compacted"),
        ])
    }));
    let forget = |name| format!("stowage placement forget {name} --force --share-with-kube-apiserver");
    let last = (
        "Delete stowage's records, whose offsets would mislead a later server. Add the configuration that you gave here.",
        // A cluster that has been emptied still has fences.
        Vec::from_iter(snapshot.rules.clusters.iter().filter(|it| it.exists()).map(|it| forget(&it.name))),
    );
    if restores.is_empty() {
        return vec![
            (
                "Clients have seen only etcd's own revisions, so start no move. Restart the kube-apiservers one at a time \
                 with these flags, and with etcd's certificates.",
                flags.to_vec(),
            ),
            ("Stop every replica of stowage.", Vec::new()),
            last,
        ];
    }
    vec![
        ("Stop every kube-apiserver, and then every replica of stowage.", Vec::new()),
        ("Run this command again, and go by what it says then.", Vec::new()),
        (
            "Clients hold versions above etcd's own revisions, so raise those. Save each snapshot, stop that cluster, and \
             restore every member from it, with the member's own --name, --data-dir and --initial-* flags.",
            restores.concat(),
        ),
        ("Start etcd, and then every kube-apiserver with these flags, and with etcd's certificates.", flags.to_vec()),
        ("Restart the controllers, since the objects that have moved now show lower versions.", Vec::new()),
        last,
    ]
}

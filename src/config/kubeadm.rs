//! The handler of `kubeadm.k8s.io`: a ClusterConfiguration stands for the flags that kubeadm gives kube-apiserver.

use std::net::IpAddr;

use super::diagnostic::{Located, SourceLocation};
use super::document::Document;
use super::flags::{Argument, Flag};
use super::handler::Handler;
use crate::catalog::config_reader::{self, Field, Findings};

pub const HANDLER: Handler = Handler {
    group: "kubeadm.k8s.io",
    versions: &["v1beta3", "v1beta4"],
    kinds: &["ClusterConfiguration"],
    // What it says is in the StorageConfiguration that is printed.
    print: |_| Vec::new(),
    config_map: None,
};

const CERTIFICATES_DIR: &str = "/etc/kubernetes/pki";

const ROOT_MEMBERS: &[&str] = &[
    "apiVersion",
    "kind",
    "metadata",
    "apiServer",
    "caCertificateValidityPeriod",
    "certificateValidityPeriod",
    "certificatesDir",
    "clusterName",
    "controlPlaneEndpoint",
    "controllerManager",
    "dns",
    "encryptionAlgorithm",
    "etcd",
    "featureGates",
    "imageRepository",
    "kubernetesVersion",
    "networking",
    "proxy",
    "scheduler",
];
const API_SERVER_MEMBERS: &[&str] = &["certSANs", "extraArgs", "extraEnvs", "extraVolumes", "timeoutForControlPlane"];
const LOCAL_MEMBERS: &[&str] =
    &["dataDir", "extraArgs", "extraEnvs", "imageRepository", "imageTag", "peerCertSANs", "serverCertSANs"];
const EXTERNAL_MEMBERS: &[&str] = &["endpoints", "httpEndpoints", "caFile", "certFile", "keyFile"];

#[derive(Default)]
pub struct KubeadmConfiguration {
    /// `None` if there is no ClusterConfiguration.
    place: Option<SourceLocation>,
    arguments: Vec<Argument>,
    /// kubeadm reaches a local etcd at the loopback address of the family that the node advertises.
    is_ipv6: bool,
}

impl KubeadmConfiguration {
    pub fn place(&self) -> Option<&SourceLocation> {
        self.place.as_ref()
    }

    pub fn arguments(&self) -> Vec<Argument> {
        let mut arguments = self.arguments.clone();
        if let Some(place) = &self.place
            && arguments.iter().all(|argument| argument.flag != Flag::EtcdServers)
        {
            let value = format!("https://{}:2379", if self.is_ipv6 { "[::1]" } else { "127.0.0.1" });
            arguments.push(argument(Flag::EtcdServers, Located { value, place: place.clone() }));
        }
        arguments
    }

    /// Takes the one fact that bears on storage from a document that is otherwise skipped.
    pub fn glance_at(&mut self, document: &Document) {
        if document.kind == "InitConfiguration" && document.api_version.starts_with(HANDLER.group) {
            let address = document.value["localAPIEndpoint"]["advertiseAddress"].as_str().unwrap_or_default();
            self.is_ipv6 = address.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_ipv6());
        }
    }
}

fn argument(flag: Flag, Located { value, place }: Located<String>) -> Argument {
    Argument { flag, value, place, is_from_kubeadm: true }
}

pub(super) fn read_document(document: &Document, draft: &mut KubeadmConfiguration) -> Findings {
    let (arguments, findings) = config_reader::read(document.value, |root| {
        if let Some(earlier) = &draft.place {
            root.get("kind").fault_with(format!("there is already a ClusterConfiguration at {earlier}"), "keep one");
        }
        root.expect_members(ROOT_MEMBERS);
        let api_server = root.get("apiServer");
        api_server.expect_members(API_SERVER_MEMBERS);
        let extra = storage_arguments(document, &api_server.get("extraArgs"));
        let mut arguments = etcd_arguments(document, root);
        arguments.retain(|base| extra.iter().all(|extra| extra.flag != base.flag));
        arguments.extend(extra);
        for argument in arguments.iter_mut().filter(|it| it.flag.is_file() && !it.value.is_empty()) {
            if let Ok(path) = document.resolve(&argument.value) {
                argument.value = path.display().to_string();
            }
        }
        arguments
    });
    if draft.place.is_none() {
        draft.place = Some(document.place("etcd"));
        draft.arguments = arguments;
    }
    findings
}

/// Those of `apiServer.extraArgs` that bear on storage.
fn storage_arguments(document: &Document, field: &Field) -> Vec<Argument> {
    let known = |(name, value): (String, Located<String>)| {
        // kube-apiserver takes an underscore in a flag's name for a dash.
        let name = name.replace('_', "-");
        Some(argument(Flag::SHARED.into_iter().find(|flag| flag.name() == name)?, value))
    };
    let mut arguments: Vec<Argument> = extra_args(document, field).into_iter().filter_map(known).collect();
    // kubeadm sorts the repeats of a name by value, which decides the one that kube-apiserver sees last.
    arguments.sort_by(|a, b| (a.flag.name(), &a.value).cmp(&(b.flag.name(), &b.value)));
    arguments
}

/// A map in v1beta3, and a list in v1beta4. Either is read in both.
fn extra_args(document: &Document, field: &Field) -> Vec<(String, Located<String>)> {
    let value = |field: &Field| document.locate(field, field.text().unwrap_or_default().to_owned());
    if let Some(members) = field.value().as_object() {
        return members.keys().map(|name| (name.clone(), value(&field.get(name)))).collect();
    }
    let entry = |item: &Field| {
        item.expect_members(&["name", "value"]);
        Some((item.get("name").required().text()?.to_owned(), value(&item.get("value"))))
    };
    field.items().iter().filter_map(entry).collect()
}

fn etcd_arguments(document: &Document, root: &Field) -> Vec<Argument> {
    let etcd = root.get("etcd");
    let (local, external) = (etcd.get("local"), etcd.get("external"));
    etcd.expect_members(&["local", "external"]);
    local.expect_members(LOCAL_MEMBERS);
    external.expect_members(EXTERNAL_MEMBERS);
    if !external.is_given() {
        return local_arguments(document, &local, &root.get("certificatesDir"));
    }
    if local.is_given() {
        etcd.fault_with("has both local and external", "keep one");
    }
    let from = |flag, field: &Field| Some(argument(flag, document.locate(field, field.text()?.to_owned())));
    let endpoints = external.get("endpoints").required_items();
    let servers = endpoints.iter().filter_map(|endpoint| from(Flag::EtcdServers, endpoint.required()));
    let files = [(Flag::EtcdCaFile, "caFile"), (Flag::EtcdCertFile, "certFile"), (Flag::EtcdKeyFile, "keyFile")];
    servers.chain(files.into_iter().filter_map(|(flag, member)| from(flag, &external.get(member)))).collect()
}

fn local_arguments(document: &Document, local: &Field, certificates: &Field) -> Vec<Argument> {
    let directory = certificates.text().unwrap_or(CERTIFICATES_DIR).trim_end_matches('/');
    let files = [
        (Flag::EtcdCaFile, "etcd/ca.crt"),
        (Flag::EtcdCertFile, "apiserver-etcd-client.crt"),
        (Flag::EtcdKeyFile, "apiserver-etcd-client.key"),
    ];
    let files = files.map(|(flag, name)| argument(flag, document.locate(certificates, format!("{directory}/{name}"))));
    let extra = extra_args(document, &local.get("extraArgs"));
    let advertised = extra.into_iter().rfind(|(name, _)| name == "advertise-client-urls");
    advertised.map(|(_, urls)| argument(Flag::EtcdServers, urls)).into_iter().chain(files).collect()
}

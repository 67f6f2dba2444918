//! Parses the flags' values, and settles which of them count.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::runtime_config::RuntimeConfig;
use super::{Argument, Flag, Flags};
use crate::catalog::MediaType;
use crate::config::diagnostic::{Report, SourceLocation};
use crate::config::kubeadm;
use crate::config::storage::values::{self, Endpoint};
use crate::object::GroupResource;
use crate::routing::Setting;

#[derive(Clone)]
pub struct Given<T> {
    pub value: T,
    pub by: Argument,
}

impl<T: Clone> Given<T> {
    pub fn setting(&self) -> Setting<T> {
        self.by.setting(self.value.clone())
    }
}

/// `None` is a flag that was not given. A file's flag that is given empty clears the setting.
#[derive(Default)]
pub struct Settings {
    /// The ClusterConfiguration, if there is one.
    pub kubeadm: Option<SourceLocation>,
    pub servers: Option<Given<Vec<Endpoint>>>,
    pub overrides: BTreeMap<GroupResource, Given<Vec<Endpoint>>>,
    pub prefix: Option<Given<String>>,
    pub ca_file: Option<Given<Option<PathBuf>>>,
    pub cert_file: Option<Given<Option<PathBuf>>>,
    pub key_file: Option<Given<Option<PathBuf>>>,
    pub username_file: Option<Given<Option<PathBuf>>>,
    pub password_file: Option<Given<Option<PathBuf>>>,
    pub compaction_interval: Option<Given<Option<Duration>>>,
    pub media_type: Option<Given<MediaType>>,
    pub event_ttl: Option<Given<Option<Duration>>>,
    pub runtime_config: RuntimeConfig,
    pub(super) encryption_file: Option<Given<Option<PathBuf>>>,
    pub(super) offline: bool,
}

impl Settings {
    pub fn read(flags: &Flags, kubeadm: &kubeadm::KubeadmConfiguration, report: &mut Report) -> Self {
        let mut settings = Self { kubeadm: kubeadm.place().cloned(), offline: flags.offline, ..Self::default() };
        let mut generated = kubeadm.arguments();
        // Two lists of servers do not add up to a cluster.
        if flags.arguments.iter().any(|argument| argument.flag == Flag::EtcdServers) {
            generated.retain(|argument| argument.flag != Flag::EtcdServers);
        }
        for argument in generated.iter().chain(&flags.arguments) {
            if let Err(message) = settings.take(argument) {
                report.error(argument.place.says(message));
            }
        }
        settings
    }

    fn take(&mut self, argument: &Argument) -> Result<(), String> {
        let text = argument.value.as_str();
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        if matches!(argument.flag, Flag::EtcdServers | Flag::EtcdServersOverrides) {
            values::check_no_login(text)?;
        }
        match argument.flag {
            Flag::EtcdServers => {
                // An unset variable in a script must not start a server on an embedded file.
                let servers = endpoints(items)?;
                self.servers
                    .get_or_insert_with(|| Given { value: Vec::new(), by: argument.clone() })
                    .value
                    .extend(servers);
            }
            Flag::EtcdServersOverrides => {
                for item in items {
                    let (resource, value) = server_override(item)?;
                    self.overrides.insert(resource, Given { value, by: argument.clone() });
                }
            }
            Flag::RuntimeConfig => {
                for item in items {
                    self.runtime_config.set(item, &argument.place)?;
                }
            }
            Flag::EtcdPrefix => self.prefix = given(argument, values::prefix(text)?),
            Flag::EtcdCaFile => self.ca_file = given(argument, file(text)?),
            Flag::EtcdCertFile => self.cert_file = given(argument, file(text)?),
            Flag::EtcdKeyFile => self.key_file = given(argument, file(text)?),
            Flag::EtcdUsernameFile => self.username_file = given(argument, file(text)?),
            Flag::EtcdPasswordFile => self.password_file = given(argument, file(text)?),
            Flag::EncryptionProviderConfig => self.encryption_file = given(argument, file(text)?),
            Flag::EtcdCompactionInterval => self.compaction_interval = given(argument, values::duration(text)?),
            Flag::StorageMediaType => self.media_type = given(argument, values::media_type(text)?),
            Flag::EventTtl => {
                // kube-apiserver drops the fraction of a second.
                let seconds = values::duration(text)?.map(|ttl| ttl.as_secs()).filter(|seconds| *seconds > 0);
                self.event_ttl = given(argument, seconds.map(Duration::from_secs));
            }
        }
        Ok(())
    }
}

fn given<T>(argument: &Argument, value: T) -> Option<Given<T>> {
    Some(Given { value, by: argument.clone() })
}

fn file(text: &str) -> Result<Option<PathBuf>, String> {
    let path = Some(text).filter(|text| !text.is_empty()).map(std::path::absolute);
    path.transpose().map_err(|error| format!("{text:?} cannot be resolved: {error}"))
}

fn endpoints<'a>(items: impl Iterator<Item = &'a str>) -> Result<Vec<Endpoint>, String> {
    let endpoints: Vec<Endpoint> = items.map(Endpoint::parse).collect::<Result<_, _>>()?;
    if endpoints.is_empty() { Err("needs at least one endpoint".to_owned()) } else { Ok(endpoints) }
}

fn server_override(item: &str) -> Result<(GroupResource, Vec<Endpoint>), String> {
    const FORM: &str = "write group/resource#server;server, with commas only between overrides, as in /events#B;C";
    let malformed = || format!("{item:?} is not an override; {FORM}");
    let (name, servers) = item.split_once('#').ok_or_else(malformed)?;
    let (group, plural) = name.split_once('/').ok_or_else(malformed)?;
    let resource = GroupResource::new(group, plural);
    if plural.contains('.') || values::resource(&resource.to_string()).is_err() {
        return Err(malformed());
    }
    let servers = endpoints(servers.split(';')).map_err(|message| format!("{message}; in all, {FORM}"))?;
    Ok((resource, servers))
}

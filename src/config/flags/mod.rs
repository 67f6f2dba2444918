//! kube-apiserver's storage flags, from the command line or from a kubeadm file. They beat a StorageConfiguration.

mod encryption;
mod runtime_config;
mod settings;

use super::diagnostic::SourceLocation;
use crate::routing::Setting;
pub(super) use settings::{Given, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    EtcdServers,
    EtcdServersOverrides,
    EtcdPrefix,
    EtcdCaFile,
    EtcdCertFile,
    EtcdKeyFile,
    EtcdUsernameFile,
    EtcdPasswordFile,
    EtcdCompactionInterval,
    StorageMediaType,
    EventTtl,
    RuntimeConfig,
    EncryptionProviderConfig,
}

impl Flag {
    /// Those that kube-apiserver has too.
    pub(super) const SHARED: [Self; 11] = [
        Self::EtcdServers,
        Self::EtcdServersOverrides,
        Self::EtcdPrefix,
        Self::EtcdCaFile,
        Self::EtcdCertFile,
        Self::EtcdKeyFile,
        Self::EtcdCompactionInterval,
        Self::StorageMediaType,
        Self::EventTtl,
        Self::RuntimeConfig,
        Self::EncryptionProviderConfig,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::EtcdServers => "etcd-servers",
            Self::EtcdServersOverrides => "etcd-servers-overrides",
            Self::EtcdPrefix => "etcd-prefix",
            Self::EtcdCaFile => "etcd-cafile",
            Self::EtcdCertFile => "etcd-certfile",
            Self::EtcdKeyFile => "etcd-keyfile",
            Self::EtcdUsernameFile => "etcd-username-file",
            Self::EtcdPasswordFile => "etcd-password-file",
            Self::EtcdCompactionInterval => "etcd-compaction-interval",
            Self::StorageMediaType => "storage-media-type",
            Self::EventTtl => "event-ttl",
            Self::RuntimeConfig => "runtime-config",
            Self::EncryptionProviderConfig => "encryption-provider-config",
        }
    }

    pub(super) fn is_file(self) -> bool {
        matches!(self, Self::EtcdCaFile | Self::EtcdCertFile | Self::EtcdKeyFile | Self::EncryptionProviderConfig)
            || matches!(self, Self::EtcdUsernameFile | Self::EtcdPasswordFile)
    }
}

/// The command line's flags, as they were typed.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    arguments: Vec<Argument>,
    /// Nothing will be stored, so a file that a kubeadm file names may be absent.
    pub offline: bool,
}

impl FromIterator<(Flag, String)> for Flags {
    fn from_iter<I: IntoIterator<Item = (Flag, String)>>(given: I) -> Self {
        let argument = |(flag, value): (Flag, String)| {
            let place = SourceLocation::whole(format!("--{}", flag.name()));
            Argument { flag, value, place, is_from_kubeadm: false }
        };
        Self { arguments: given.into_iter().map(argument).collect(), offline: false }
    }
}

/// One use of a flag.
#[derive(Clone, Debug)]
pub(super) struct Argument {
    pub flag: Flag,
    pub value: String,
    pub place: SourceLocation,
    pub is_from_kubeadm: bool,
}

impl Argument {
    pub fn source(&self) -> String {
        match self.is_from_kubeadm {
            true => format!("kubeadm's --{} ({})", self.flag.name(), self.place),
            false => format!("flag {}", self.place),
        }
    }

    pub fn setting<T>(&self, value: T) -> Setting<T> {
        Setting::new(value, self.source())
    }
}

//! The flags that say where the configuration comes from, shared by every command that loads it.

use std::path::PathBuf;

use crate::config::{DEFAULT_DATA_DIR, Flag, Flags, Inputs};

const HEADING: &str = "Storage (these beat the configuration files)";

#[derive(Clone, Debug, clap::Args)]
pub struct ConfigurationArgs {
    /// A configuration file, a directory of .yaml, .yml and .json files, or - for standard input; may be repeated
    #[arg(short = 'c', long = "config", value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Where embedded clusters keep their files
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,

    #[command(flatten)]
    storage: StorageArgs,
}

// As for kube-apiserver, any of these may be repeated. They are parsed with the files, so all errors come at once.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
struct StorageArgs {
    /// The etcd endpoints of the default cluster, separated by commas
    #[arg(long, value_name = "URLS", help_heading = HEADING)]
    etcd_servers: Vec<String>,

    /// Other etcd servers for some resources, as group/resource#url;url, separated by commas
    #[arg(long, value_name = "OVERRIDES", help_heading = HEADING)]
    etcd_servers_overrides: Vec<String>,

    /// The first part of each key [default: /registry]
    #[arg(long, value_name = "PREFIX", help_heading = HEADING)]
    etcd_prefix: Vec<String>,

    /// The authority that signed etcd's certificate
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    etcd_cafile: Vec<String>,

    /// The certificate to show to etcd
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    etcd_certfile: Vec<String>,

    /// The key of that certificate
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    etcd_keyfile: Vec<String>,

    /// A file that holds the name of an etcd user
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    etcd_username_file: Vec<String>,

    /// A file that holds that user's password
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    etcd_password_file: Vec<String>,

    /// How often old revisions are dropped; 0 for never [default: 5m]
    #[arg(long, value_name = "DURATION", help_heading = HEADING)]
    etcd_compaction_interval: Vec<String>,

    /// The format in which objects are stored [default: protobuf, or JSON for a kind that has none]
    #[arg(long, value_name = "TYPE", help_heading = HEADING)]
    storage_media_type: Vec<String>,

    /// How long Events are kept; 0 for ever [default: 1h]
    #[arg(long, value_name = "DURATION", help_heading = HEADING)]
    event_ttl: Vec<String>,

    /// Enables or disables the storage of group/version, group/version/resource, or api/all, ga, beta or alpha
    #[arg(long, value_name = "KEY=BOOL", help_heading = HEADING)]
    runtime_config: Vec<String>,

    /// A file that holds an EncryptionConfiguration
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    encryption_provider_config: Vec<String>,
}

impl StorageArgs {
    fn flags(&self) -> Flags {
        let given = [
            (Flag::EtcdServers, &self.etcd_servers),
            (Flag::EtcdServersOverrides, &self.etcd_servers_overrides),
            (Flag::EtcdPrefix, &self.etcd_prefix),
            (Flag::EtcdCaFile, &self.etcd_cafile),
            (Flag::EtcdCertFile, &self.etcd_certfile),
            (Flag::EtcdKeyFile, &self.etcd_keyfile),
            (Flag::EtcdUsernameFile, &self.etcd_username_file),
            (Flag::EtcdPasswordFile, &self.etcd_password_file),
            (Flag::EtcdCompactionInterval, &self.etcd_compaction_interval),
            (Flag::StorageMediaType, &self.storage_media_type),
            (Flag::EventTtl, &self.event_ttl),
            (Flag::RuntimeConfig, &self.runtime_config),
            (Flag::EncryptionProviderConfig, &self.encryption_provider_config),
        ];
        given.into_iter().flat_map(|(flag, values)| values.iter().map(move |value| (flag, value.clone()))).collect()
    }
}

impl ConfigurationArgs {
    pub fn is_given(&self) -> bool {
        !self.paths.is_empty() || self.storage != StorageArgs::default()
    }

    /// For a command that only shows the configuration.
    pub fn offline_inputs(&self) -> Inputs {
        let mut inputs = self.inputs();
        inputs.flags.offline = true;
        inputs
    }

    pub fn inputs(&self) -> Inputs {
        Inputs {
            paths: self.paths.clone(),
            data_dir: self.data_dir.clone(),
            flags: self.storage.flags(),
            ..Inputs::default()
        }
    }
}

//! The flags that say where the configuration comes from, shared by every command that loads it.

use std::path::PathBuf;

use crate::config::{DEFAULT_DATA_DIR, Inputs};

#[derive(Clone, Debug, clap::Args)]
pub struct ConfigurationArgs {
    /// A configuration file, a directory of .yaml, .yml and .json files, or - for standard input; may be repeated
    #[arg(short = 'c', long = "config", value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Where embedded clusters keep their files
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,

    /// The etcd endpoints of the default cluster, separated by commas; beats the configuration files
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    etcd_servers: Vec<String>,
}

impl ConfigurationArgs {
    pub fn inputs(&self) -> Inputs {
        Inputs { paths: self.paths.clone(), data_dir: self.data_dir.clone(), etcd_servers: self.etcd_servers.clone() }
    }
}

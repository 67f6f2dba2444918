//! `stowage import`: copies a stopped cluster from etcd or kine into an empty cluster, with no server.

use std::path::PathBuf;

use super::configuration::ConfigurationArgs;
use super::output::counted;
use super::progress::Progress;
use super::{Error, print};
use crate::backend::{EtcdSource, Login, Tls};
use crate::config::{self, Endpoint, Scheme};
use crate::control;
use crate::keyspace::{Import, Imported};

const HEADING: &str = "The source";

#[derive(clap::Args)]
pub struct ImportArgs {
    /// One endpoint of the etcd or the kine to copy, such as https://etcd:2379 or unix:///run/kine.sock
    #[arg(long, value_name = "URL", help_heading = HEADING)]
    from: String,
    /// Copy only the keys under this
    #[arg(long, value_name = "PREFIX", default_value = "/", help_heading = HEADING)]
    from_prefix: String,
    /// The authority that signed its certificate
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    from_cafile: Option<PathBuf>,
    /// The certificate to show to it
    #[arg(long, value_name = "FILE", requires = "from_keyfile", help_heading = HEADING)]
    from_certfile: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "from_certfile", help_heading = HEADING)]
    from_keyfile: Option<PathBuf>,
    /// A file that holds the name of an etcd user
    #[arg(long, value_name = "FILE", requires = "from_password_file", help_heading = HEADING)]
    from_username_file: Option<PathBuf>,
    /// A file that holds that user's password
    #[arg(long, value_name = "FILE", requires = "from_username_file", help_heading = HEADING)]
    from_password_file: Option<PathBuf>,
    /// The empty cluster to copy into [default: the default cluster]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// First delete what an unfinished import has left in the cluster
    #[arg(long)]
    start_over: bool,
    #[command(flatten)]
    configuration: ConfigurationArgs,
}

pub async fn import(args: ImportArgs) -> Result<(), Error> {
    let snapshot = config::load(&args.configuration.inputs()).map_err(Error::new)?.snapshot;
    let tls = Tls { ca_file: args.from_cafile, cert_file: args.from_certfile, key_file: args.from_keyfile };
    let login = args.from_username_file.zip(args.from_password_file);
    let login = login.map(|(username_file, password_file)| Login { username_file, password_file });
    let endpoint = Endpoint::parse(&args.from).map_err(|why| Error::new(format_args!("--from: {why}")))?;
    let url = endpoint.url(endpoint.scheme.unwrap_or(if tls == Tls::default() { Scheme::Http } else { Scheme::Https }));
    if endpoint.scheme == Some(Scheme::Http) && tls != Tls::default() {
        return Err(Error::usage("--from has no TLS: write https://, or leave out the files"));
    }
    let source = EtcdSource::new(&url, &tls, login).await.map_err(Error::new)?;

    let (prefix, progress) =
        (format!("/{}/", args.from_prefix.trim_matches('/')).replace("//", "/"), Progress::new("keys copied"));
    let report = |done, total| progress.set(done, Some(total));
    let import = Import { source: &source, prefix: &prefix, starts_over: args.start_over, report: &report };
    let imported = control::import(&snapshot, args.cluster.as_deref(), import).await;
    drop(progress);
    let Imported { cluster, keys, expiring, revision, offset } = imported.map_err(Error::new)?;
    print(&format!(
        "imported {}, {expiring} of them with a TTL, from {url} at revision {revision} into cluster {cluster}\n\
         resource versions go on from {offset}\n",
        counted(keys, "key")
    ))
}

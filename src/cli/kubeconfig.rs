//! `stowage kubeconfig`: a file by which kubectl, helm and client-go find a listener of Kubernetes' HTTP API.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::json;

use super::Error;
use super::client::ClientArgs;
use super::output::print;
use crate::api::{ListListenersRequest, listener};
use crate::config::server::ListenAddress;
use crate::object::json::Value;
use crate::object::yaml;

const NAME: &str = "stowage";

#[derive(clap::Args)]
pub struct KubeconfigArgs {
    /// The host:port of the listener, so that no server is asked. It has TLS if --certificate-authority is given
    #[arg(long, value_name = "ADDR")]
    http_listen: Option<ListenAddress>,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn kubeconfig(args: KubeconfigArgs) -> Result<(), Error> {
    let files = &args.client.connection;
    let (address, has_tls) = match args.http_listen {
        Some(ListenAddress::Tcp(address)) if address.ends_with(":0") => {
            return Err(Error::usage(
                "only the server knows what port 0 has become: leave out --http-listen to ask it",
            ));
        }
        Some(ListenAddress::Tcp(address)) => (address, files.certificate_authority.is_some()),
        Some(ListenAddress::Unix(_)) => return Err(Error::usage("a kubeconfig cannot name a Unix socket")),
        None => ask(&args.client).await?,
    };
    // A listener on every address is reached where the server was.
    let address = match (address.parse::<SocketAddr>(), args.client.address()?) {
        (Ok(own), ListenAddress::Tcp(server)) if own.ip().is_unspecified() => {
            format!("{}:{}", server.rsplit_once(':').unwrap_or_default().0, own.port())
        }
        (Ok(own), ListenAddress::Unix(_)) if own.ip().is_unspecified() => format!("127.0.0.1:{}", own.port()),
        _ => address,
    };
    let mut cluster = json!({"server": format!("{}://{address}", if has_tls { "https" } else { "http" })});
    let mut user = json!({});
    if has_tls {
        add_file(&mut cluster, "certificate-authority", files.certificate_authority.as_ref())?;
        add_file(&mut user, "client-certificate", files.client_certificate.as_ref())?;
        add_file(&mut user, "client-key", files.client_key.as_ref())?;
        if files.client_certificate.is_none() {
            // Or kubectl would ask for a password.
            user["token"] = "ignored".into();
        }
    }
    print(&yaml::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": NAME, "cluster": cluster}],
        "users": [{"name": NAME, "user": user}],
        "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
        "current-context": NAME,
    })))
}

async fn ask(args: &ClientArgs) -> Result<(String, bool), Error> {
    let client = args.connect().await?;
    let listeners = client.call(client.catalog().list_listeners(ListListenersRequest {})).await;
    let listeners = listeners.map_err(|status| Error::new(status.message()))?.listeners;
    let found = listeners.into_iter().find(|it| it.api() == listener::Api::Http && !it.address.starts_with("unix:"));
    let missing =
        || Error::new("the server has no HTTP listener at a host:port; start it with --http-listen 127.0.0.1:8080");
    found.map(|listener| (listener.address, listener.tls)).ok_or_else(missing)
}

fn add_file(holder: &mut Value, name: &str, file: Option<&PathBuf>) -> Result<(), Error> {
    if let Some(file) = file {
        let unread = |error| Error::new(format_args!("cannot read {}: {error}", file.display()));
        let path = file.metadata().and_then(|_| std::path::absolute(file)).map_err(unread)?;
        holder[name] = path.to_string_lossy().into();
    }
    Ok(())
}

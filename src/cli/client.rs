//! The connection to a server, shared by every command that calls one.

use std::error::Error as _;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};

use super::Error;
use super::server::DEFAULT_ADDRESS;
use crate::grpc::ListenAddress;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct ClientArgs {
    /// The server to call: host:port or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    server: ListenAddress,
}

impl ClientArgs {
    pub async fn connect(&self) -> Result<Channel, Error> {
        connect(&self.server).await
    }
}

pub async fn connect(address: &ListenAddress) -> Result<Channel, Error> {
    let uri = match address {
        ListenAddress::Tcp(address) => format!("http://{address}"),
        ListenAddress::Unix(_) => address.to_string(),
    };
    let endpoint = Endpoint::from_shared(uri).map_err(|_| Error::new(format_args!("{address} is not an address")))?;
    endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(|error| {
        let cause = std::iter::successors(error.source(), |&error| error.source()).last().unwrap_or(&error);
        Error::new(format_args!(
            "no server answers at {address}: {cause}. Start one with `stowage serve --listen {address}`, or name \
                 another with --server"
        ))
    })
}

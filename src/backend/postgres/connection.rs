//! Opens connections. The password and the TLS files are read for each, so that they can be rotated.

use std::future::poll_fn;
use std::path::PathBuf;
use std::time::Duration;

use futures::TryFutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::fault::Fault;
use crate::backend::credentials::read_secret;
use crate::backend::{PostgresUrl, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEP_ALIVE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Connector {
    pub url: PostgresUrl,
    pub password_file: Option<PathBuf>,
    pub tls: Tls,
}

pub struct Connection {
    pub client: Client,
    /// The number of the history that it has served.
    pub history: Option<u64>,
    _driver: AbortOnDropHandle<()>,
}

impl Connector {
    /// Reads files.
    pub fn load(&self) -> Result<(Config, Option<MakeRustlsConnect>), String> {
        let (url, mut config) = (&self.url, Config::new());
        config.host(url.host()).port(url.port).user(&url.user).dbname(&url.database);
        config.application_name("stowage").keepalives_idle(KEEP_ALIVE);
        config.ssl_mode(if url.has_tls { SslMode::Require } else { SslMode::Disable });
        if let Some(file) = &self.password_file {
            config.password(read_secret("PostgreSQL password", file)?);
        }
        Ok((config, url.has_tls.then(|| self.tls.load()).transpose()?.map(MakeRustlsConnect::new)))
    }

    /// `notify` is given the payload of each notification.
    pub async fn connect(&self, notify: impl Fn(&str) + Send + 'static) -> Result<Connection, Fault> {
        let connector = self.clone();
        let loaded = tokio::task::spawn_blocking(move || connector.load()).await.map_err(|error| error.to_string());
        let (config, tls) = loaded.flatten().map_err(Fault::Unsent)?;
        match tls {
            Some(tls) => {
                within(CONNECT_TIMEOUT, config.connect(tls).map_err(explain)).await.map(|it| drive(it, notify))
            }
            None => within(CONNECT_TIMEOUT, config.connect(NoTls).map_err(explain)).await.map(|it| drive(it, notify)),
        }
    }
}

fn drive<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    (client, mut connection): (Client, tokio_postgres::Connection<Socket, T>),
    notify: impl Fn(&str) + Send + 'static,
) -> Connection {
    let driver = tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message {
                notify(notification.payload());
            }
        }
    });
    Connection { client, history: None, _driver: AbortOnDropHandle::new(driver) }
}

/// Rejected if trying again at once is of no use: the user, the database, a right or the TLS is at fault.
fn explain(error: tokio_postgres::Error) -> Fault {
    let is_denial = error.code().is_some_and(|it| ["28", "3D", "42"].iter().any(|class| it.code().starts_with(class)));
    let (Fault::Unanswered(why) | Fault::Rejected(why)) = Fault::from(error) else {
        return Fault::Unsent("cannot connect: its disk is full".into());
    };
    let advice = [
        ("unknown authority", "; name the authority that signs its certificate in tls.caFile"),
        ("does not support TLS", "; turn its ssl on, or write sslmode=disable to send everything in the clear"),
        ("password missing", "; name a passwordFile"),
    ];
    let advice = advice.iter().find(|(sign, _)| why.contains(sign)).map_or("", |(_, advice)| advice);
    let why = format!("cannot connect: {why}{advice}");
    if is_denial || !advice.is_empty() { Fault::Rejected(why) } else { Fault::Unsent(why) }
}

pub async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, impl Into<Fault>>>,
) -> Result<T, Fault> {
    let silent = |_| Fault::Unanswered(format!("it has not answered for {} seconds", patience.as_secs()));
    timeout(patience, call).await.map_err(silent)?.map_err(Into::into)
}

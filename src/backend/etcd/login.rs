//! Logs in with a user and a password. The files are read for each login, so that they can be rotated.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use etcd_client::{Channel, Client, Error};
use http::HeaderValue;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::failure::cause;
use crate::backend::Login;

/// The token of one member. Clones share it.
#[derive(Clone)]
pub struct Token {
    login: Login,
    header: Arc<ArcSwapOption<HeaderValue>>,
}

impl Token {
    pub fn new(login: Login) -> Self {
        Self { login, header: Arc::default() }
    }

    /// A channel whose new streams carry the latest token.
    pub fn attach(&self, channel: tonic::transport::Channel) -> Channel {
        let token = self.clone();
        let add = move |mut request: http::Request<tonic::body::Body>| {
            token.sign(&mut request);
            request
        };
        Channel::Custom(BoxCloneSyncService::new(channel.map_request(add).map_err(BoxError::from)))
    }

    pub fn sign<B>(&self, request: &mut http::Request<B>) {
        // Some releases refuse a login that carries a dead token.
        if let Some(token) = self.header.load().as_ref().filter(|_| !request.uri().path().ends_with("/Authenticate")) {
            request.headers_mut().insert("token", HeaderValue::clone(token));
        }
    }

    pub fn is_held(&self) -> bool {
        self.header.load().is_some()
    }

    pub async fn renew(&self, client: &Client) -> Result<(), Error> {
        let login = self.login.clone();
        let loaded = tokio::task::spawn_blocking(move || login.load()).await.map_err(|error| error.to_string());
        let (user, password) = loaded.flatten().map_err(tonic::Status::unauthenticated)?;
        let response = match client.auth_client().authenticate(user, password).await {
            Ok(response) => response,
            Err(error) if cause(&error).ends_with("authentication is not enabled") => return Ok(()),
            Err(error) if cause(&error).contains("authentication failed") => {
                let (user, password) = (self.login.username_file.display(), self.login.password_file.display());
                let message = format!("it refuses the user in {user} with the password in {password}");
                return Err(tonic::Status::unauthenticated(format!("authentication failed: {message}")).into());
            }
            Err(error) => return Err(error),
        };
        let mut header = HeaderValue::from_str(response.token())
            .map_err(|_| tonic::Status::unauthenticated("its token is not fit for a header"))?;
        header.set_sensitive(true);
        self.header.store(Some(Arc::new(header)));
        Ok(())
    }
}

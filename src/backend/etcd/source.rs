//! Reads a store that may have no more of etcd's API than kine has: a Range as kube-apiserver sends it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::proto::PbKeyValue;
use etcd_client::{Channel, Client, GetOptions};
use tonic::Code;

use super::connect::Connector;
use super::failure::{Failure, cause, wants_login};
use super::kv;
use super::login::Token;
use crate::backend::{Entry, Error, KeyRange, Login, Revision, Tls};

const MAX_PAGE: i64 = 1000;
const MAX_PAGE_BYTES: usize = 32 << 20;
/// An ID of etcd's own is far larger.
const LONGEST_KINE_LEASE: u64 = 100 * 365 * 24 * 3600;
/// A store that accepts a connection and says nothing is found out by no error.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct EtcdSource {
    pub url: String,
    client: Client,
    token: Option<Token>,
}

/// The keys of a range, at the revision of its first page.
pub struct Scan<'a> {
    source: &'a EtcdSource,
    /// `None` after the last page.
    rest: Option<KeyRange>,
    limit: i64,
    /// Known after the first page, like `count`.
    pub revision: Revision,
    pub count: u64,
    leases: HashMap<i64, Duration>,
}

impl EtcdSource {
    pub async fn new(url: &str, tls: &Tls, login: Option<Login>) -> Result<Self, String> {
        let (channel, token) = (Arc::new(Connector::new(url, tls)?).channel_for_watches(), login.map(Token::new));
        let channel = match &token {
            Some(token) => token.attach(channel),
            None => Channel::Tonic(channel),
        };
        let client = Client::from_channel(channel, None).await.map_err(|error| cause(&error))?;
        Ok(Self { url: url.to_owned(), client, token })
    }

    /// Of the latest state. `directory` ends in `/`.
    pub fn scan(&self, directory: &str) -> Scan<'_> {
        let rest = Some(KeyRange::under(directory.as_bytes()));
        Scan { source: self, rest, limit: 16, revision: Revision(0), count: 0, leases: HashMap::new() }
    }

    async fn call<T>(
        &self,
        call: impl AsyncFn(Client) -> Result<T, etcd_client::Error>,
    ) -> Result<T, etcd_client::Error> {
        let logged_in = async {
            match (call(self.client.clone()).await, &self.token) {
                (Err(error), Some(token)) if wants_login(&error) => token.renew(&self.client).await?,
                (outcome, _) => return outcome,
            }
            call(self.client.clone()).await
        };
        let silent = |_| tonic::Status::unavailable(format!("no answer in {} seconds", PATIENCE.as_secs()));
        tokio::time::timeout(PATIENCE, logged_in).await.map_err(silent)?
    }

    fn error(&self, error: &etcd_client::Error) -> Error {
        let advice = match &cause(error) {
            _ if wants_login(error) && self.token.is_none() => "; give --from-username-file and --from-password-file",
            why if why.contains("broken pipe") || why.contains("client certificate") => {
                "; if it has TLS, write https://, and give --from-cafile, --from-certfile and --from-keyfile"
            }
            why if why.contains("handshake eof") => "; if it has no TLS, write http://",
            _ => "",
        };
        match Failure::classify(&self.url, error).of_read() {
            Error::Unavailable(why) => Error::Unavailable(why + advice),
            other => other,
        }
    }

    /// What is left of it, which is zero if it has just ended.
    async fn ttl(&self, lease: i64) -> Result<Duration, Error> {
        let is_unserved = |code| matches!(code, Code::Unknown | Code::Unimplemented);
        match self.call(async |mut client| client.lease_time_to_live(lease, None).await).await {
            Ok(answer) => Ok(Duration::from_secs(answer.ttl().saturating_add(1).try_into().unwrap_or(0))),
            // kine keeps no leases, and gives a TTL as the ID.
            Err(etcd_client::Error::GRpcStatus(status))
                if is_unserved(status.code()) && lease.cast_unsigned() <= LONGEST_KINE_LEASE =>
            {
                Ok(Duration::from_secs(lease.cast_unsigned()))
            }
            Err(error) => Err(self.error(&error)),
        }
    }
}

impl Scan<'_> {
    /// Each key with its TTL. `None` after the last page.
    pub async fn next(&mut self) -> Result<Option<Vec<(Entry, Option<Duration>)>>, Error> {
        let Some(kvs) = self.page().await? else { return Ok(None) };
        let mut page = Vec::new();
        for kv in kvs {
            if kv.lease != 0 && !self.leases.contains_key(&kv.lease) {
                self.leases.insert(kv.lease, self.source.ttl(kv.lease).await?);
            }
            let ttl = self.leases.get(&kv.lease).copied();
            page.push((kv::entry(kv), ttl));
        }
        Ok(Some(page))
    }

    async fn page(&mut self) -> Result<Option<Vec<PbKeyValue>>, Error> {
        let Some(rest) = self.rest.take() else { return Ok(None) };
        let mut answer = loop {
            let options =
                GetOptions::new().with_range(&rest.end[..]).with_limit(self.limit).with_revision(self.revision.0);
            let get = async |client: Client| {
                let mut kv = client.kv_client().max_decoding_message_size(MAX_PAGE_BYTES);
                kv.get(&rest.start[..], Some(options.clone())).await
            };
            match self.source.call(get).await.map_err(|error| self.source.error(&error)) {
                Err(Error::TooLarge) if self.limit > 1 => self.limit = (self.limit / 8).max(1),
                answer => break answer?.0,
            }
        };
        self.limit = MAX_PAGE.min(self.limit * 2);
        if self.revision.0 == 0 {
            (self.revision, self.count) = (kv::revision(answer.header.as_ref()), answer.count.unsigned_abs());
        }
        // Some releases of kine start a page with the last key of the one before.
        answer.kvs.retain(|kv| rest.contains(&kv.key));
        let last = answer.kvs.last().filter(|_| answer.more);
        self.rest = last.map(|last| KeyRange { start: KeyRange::single(&last.key).end, ..rest });
        Ok(Some(answer.kvs))
    }
}

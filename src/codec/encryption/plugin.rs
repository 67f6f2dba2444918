//! The three calls of a KMS v2 plugin. They are rare, so each has a connection of its own.

use std::collections::BTreeMap;
use std::error::Error;

use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::UnixStream;
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use zeroize::Zeroizing;

use crate::catalog::KmsSettings;
use crate::object::name::check_dns_subdomain;
use crate::object::status::excerpt;

const MAX_KEY_ID_BYTES: usize = 1 << 10;
const MAX_CIPHERTEXT_BYTES: usize = 1 << 10;
const MAX_ANNOTATION_BYTES: usize = 32 << 10;

#[derive(Message)]
struct StatusResponse {
    #[prost(string, tag = 1)]
    version: String,
    #[prost(string, tag = 2)]
    healthz: String,
    #[prost(string, tag = 3)]
    key_id: String,
}

/// An EncryptRequest has the first two.
#[derive(Message)]
#[prost(skip_debug)]
struct Request {
    #[prost(bytes, tag = 1)]
    text: Vec<u8>,
    #[prost(string, tag = 2)]
    uid: String,
    #[prost(string, tag = 3)]
    key_id: String,
    #[prost(btree_map = "string, bytes", tag = 4)]
    annotations: BTreeMap<String, Vec<u8>>,
}

/// An EncryptResponse.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct EncryptedDek {
    #[prost(bytes, tag = 1)]
    pub ciphertext: Vec<u8>,
    #[prost(string, tag = 2)]
    pub key_id: String,
    #[prost(btree_map = "string, bytes", tag = 3)]
    pub annotations: BTreeMap<String, Vec<u8>>,
}

impl EncryptedDek {
    /// kube-apiserver reads no value that fails this.
    pub fn check(&self) -> Result<(), String> {
        let annotation_bytes = self.annotations.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        let is_domain = |name: &str| name.contains('.') && check_dns_subdomain(name).is_ok();
        match () {
            () if !(1..=MAX_KEY_ID_BYTES).contains(&self.key_id.len()) => Err("its key ID is empty or too long".into()),
            () if !(1..=MAX_CIPHERTEXT_BYTES).contains(&self.ciphertext.len()) => {
                Err("its ciphertext is empty or too long".into())
            }
            () if annotation_bytes > MAX_ANNOTATION_BYTES => Err("its annotations are too large".into()),
            () if !self.annotations.keys().all(|it| is_domain(it.strip_suffix('.').unwrap_or(it))) => {
                Err("an annotation's name is not a fully qualified domain name".into())
            }
            () => Ok(()),
        }
    }
}

/// Gives the key ID of a healthy plugin.
pub async fn status(kms: &KmsSettings) -> Result<String, String> {
    let StatusResponse { version, healthz, key_id } = call(kms, "/v2.KeyManagementService/Status", ()).await?;
    match (&*version, &*healthz) {
        ("v2" | "v2beta1", "ok") => Ok(key_id),
        ("v2" | "v2beta1", _) => Err(format!("it is not healthy: {}", excerpt(&healthz, 300))),
        _ => Err(format!("it speaks {:?}, not v2", excerpt(&version, 100))),
    }
}

pub async fn encrypt(kms: &KmsSettings, source: &[u8]) -> Result<EncryptedDek, String> {
    let request = Request { text: source.to_vec(), uid: uid(), ..Request::default() };
    let encrypted: EncryptedDek = call(kms, "/v2.KeyManagementService/Encrypt", request).await?;
    encrypted.check().map(|()| encrypted)
}

pub async fn decrypt(kms: &KmsSettings, dek: &EncryptedDek) -> Result<Zeroizing<Vec<u8>>, String> {
    let EncryptedDek { ciphertext: text, key_id, annotations } = dek.clone();
    // A message whose field 1 is bytes.
    let source =
        call::<Vec<u8>>(kms, "/v2.KeyManagementService/Decrypt", Request { text, uid: uid(), key_id, annotations });
    source.await.map(Zeroizing::new)
}

fn uid() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}

async fn call<T: Message + Default + 'static>(
    kms: &KmsSettings,
    path: &'static str,
    request: impl Message + 'static,
) -> Result<T, String> {
    let call = async {
        let mut stream = Some(UnixStream::connect(kms.socket()).await?);
        let connect =
            move |_| std::future::ready(stream.take().map(TokioIo::new).ok_or("it has closed the connection"));
        let mut grpc = Grpc::new(
            Endpoint::from_static("http://localhost").connect_with_connector(tower::service_fn(connect)).await?,
        );
        grpc.ready().await?;
        let answer = grpc.unary(
            tonic::Request::new(request),
            PathAndQuery::from_static(path),
            tonic_prost::ProstCodec::default(),
        );
        Ok::<_, Box<dyn Error + Send + Sync>>(
            answer.await.map_err(|status| excerpt(status.message(), 300))?.into_inner(),
        )
    };
    let answer =
        tokio::time::timeout(kms.timeout, call).await.map_err(|_| format!("no answer in {:?}", kms.timeout))?;
    answer.map_err(|error| error.to_string())
}

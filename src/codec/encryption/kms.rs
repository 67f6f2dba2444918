//! The KMS v2 provider: the keys that a plugin has given, and the bytes of a value.
//!
//! A value holds its *DEK source*, encrypted by the plugin. From that source and 32 random bytes comes the value's own key.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use ring::hkdf::{HKDF_SHA256, Prk};
use tokio::time::Instant;
use zeroize::Zeroizing;

use super::plugin::{self, EncryptedDek};
use super::schemes::{self, Scheme};
use crate::catalog::{Algorithm, Key, KmsSettings};
use crate::codec::undecodable::Undecodable;

/// These four are kube-apiserver's.
const HEALTHY_FOR: Duration = Duration::from_secs(20);
const UNHEALTHY_FOR: Duration = Duration::from_secs(3);
const WRITES_AFTER_STATUS: Duration = Duration::from_secs(180);
const DEK_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const SEED_BYTES: usize = 32;
const INFO_BYTES: usize = 32;
/// Kubernetes 1.27 used the source as the key itself.
const AES_GCM_KEY: i32 = 0;
const HKDF_SEED: i32 = 1;

/// So that all resources, and a configuration and its successor, share their calls to a plugin.
static IN_USE: Mutex<Vec<Weak<Kms>>> = Mutex::new(Vec::new());

#[derive(Message)]
struct EncryptedObject {
    #[prost(bytes, tag = 1)]
    data: Vec<u8>,
    #[prost(string, tag = 2)]
    key_id: String,
    #[prost(bytes, tag = 3)]
    dek_source: Vec<u8>,
    #[prost(btree_map = "string, bytes", tag = 4)]
    annotations: BTreeMap<String, Vec<u8>>,
    #[prost(int32, tag = 5)]
    dek_source_type: i32,
}

impl EncryptedObject {
    fn parse(sealed: &[u8]) -> Option<(EncryptedDek, i32, Vec<u8>)> {
        let Self { data, key_id, dek_source, annotations, dek_source_type } = Self::decode(sealed).ok()?;
        let dek = EncryptedDek { ciphertext: dek_source, key_id, annotations };
        dek.check().is_ok().then_some((dek, dek_source_type, data))
    }
}

struct Dek {
    source: Zeroizing<Vec<u8>>,
    key_id: Arc<String>,
    fetched: Instant,
    /// Whether it is known to be right. A plugin with the wrong key may give bytes all the same.
    is_proven: AtomicBool,
}

impl Dek {
    fn scheme(&self, info: Option<&[u8]>) -> Option<Box<dyn Scheme>> {
        let mut secret = self.source.clone();
        if let Some(info) = info {
            secret.resize(32, 0);
            Prk::new_less_safe(HKDF_SHA256, &self.source).expand(&[info], HKDF_SHA256).ok()?.fill(&mut secret).ok()?;
        }
        Some(schemes::of(&Key::new(Algorithm::AesGcm, "", secret).ok()?))
    }
}

#[derive(Default)]
struct State {
    deks: HashMap<EncryptedDek, Arc<Dek>>,
    /// What is written with, and when the plugin last confirmed its key ID.
    writing: Option<(EncryptedDek, Arc<Dek>, Instant)>,
    status: Option<(Result<(), String>, Instant)>,
    /// The key IDs that an operator has given up, each with the sources that a healthy plugin has refused since.
    forgotten: HashMap<String, HashSet<EncryptedDek>>,
}

impl State {
    fn is_lost(&self, dek: &EncryptedDek) -> bool {
        self.forgotten.get(&dek.key_id).is_some_and(|refused| refused.contains(dek))
    }
}

pub struct Kms {
    pub settings: KmsSettings,
    state: Mutex<State>,
    asking_status: tokio::sync::Mutex<()>,
    /// With the last failure, which those who waited for it share.
    decrypting: tokio::sync::Mutex<Option<(EncryptedDek, String, Instant)>>,
}

impl Kms {
    pub fn of(settings: &KmsSettings) -> Arc<Self> {
        let mut all = IN_USE.lock();
        all.retain(|it| it.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).find(|it| it.settings == *settings).unwrap_or_else(|| {
            let (state, asking_status, decrypting) = Default::default();
            let kms = Arc::new(Self { settings: settings.clone(), state, asking_status, decrypting });
            all.push(Arc::downgrade(&kms));
            kms
        })
    }

    pub fn failure(&self, why: impl std::fmt::Display) -> String {
        format!("the KMS plugin {:?} at {}: {why}", self.settings.name, self.settings.endpoint)
    }

    /// `None` until the plugin has been asked.
    pub fn last_health(&self) -> Option<Result<(), String>> {
        self.state.lock().status.as_ref().map(|(health, _)| health.clone())
    }

    /// Asks the plugin, unless its last answer still holds.
    pub async fn health(&self) -> Result<(), String> {
        let _alone = self.asking_status.lock().await;
        match self.recent_health() {
            Some(health) => health,
            None => self.ask_status().await,
        }
    }

    pub async fn health_now(&self) -> Result<(), String> {
        let _alone = self.asking_status.lock().await;
        self.ask_status().await
    }

    /// A write that has a key waits for no plugin that another call is waiting for.
    pub(super) async fn before_write(&self) {
        if self.recent_health().is_none() && (self.writing().is_err() || self.asking_status.try_lock().is_ok()) {
            let _ = self.health().await;
        }
    }

    fn recent_health(&self) -> Option<Result<(), String>> {
        let (health, asked) = self.state.lock().status.clone()?;
        (asked.elapsed() < if health.is_ok() { HEALTHY_FOR } else { UNHEALTHY_FOR }).then_some(health)
    }

    async fn ask_status(&self) -> Result<(), String> {
        let health = self.follow_key_id().await;
        match (self.state.lock().status.replace((health.clone(), Instant::now())).map(|it| it.0), &health) {
            (None | Some(Ok(())), Err(why)) => tracing::warn!("{}", self.failure(why)),
            (Some(Err(_)), Ok(())) => tracing::info!("{}", self.failure("it is healthy")),
            _ => {}
        }
        health
    }

    async fn follow_key_id(&self) -> Result<(), String> {
        let key_id = plugin::status(&self.settings).await?;
        if let Some((.., confirmed)) = self.state.lock().writing.as_mut().filter(|(it, ..)| it.key_id == key_id) {
            *confirmed = Instant::now();
            return Ok(());
        }
        let source = Zeroizing::new(rand::random::<[u8; SEED_BYTES]>().to_vec());
        let encrypted = plugin::encrypt(&self.settings, &source).await?;
        if encrypted.key_id != key_id {
            return Err("it encrypts under another key ID than its status gives".to_owned());
        }
        let dek = self.remember(encrypted.clone(), source, true);
        self.state.lock().writing = Some((encrypted, dek, Instant::now()));
        Ok(())
    }

    fn remember(&self, encrypted: EncryptedDek, source: Zeroizing<Vec<u8>>, is_proven: bool) -> Arc<Dek> {
        let key_id = Arc::new(encrypted.key_id.clone());
        let dek = Arc::new(Dek { source, key_id, fetched: Instant::now(), is_proven: is_proven.into() });
        let deks = &mut self.state.lock().deks;
        // Not at once, since a read may be between its fetch and its use.
        deks.retain(|_, it| it.fetched.elapsed() < 2 * DEK_LIFETIME || Arc::strong_count(it) > 1);
        deks.insert(encrypted, dek.clone());
        dek
    }

    fn writing(&self) -> Result<(EncryptedDek, Arc<Dek>), String> {
        let state = self.state.lock();
        match (&state.writing, &state.status) {
            (Some((encrypted, dek, at)), _) if at.elapsed() < WRITES_AFTER_STATUS => {
                Ok((encrypted.clone(), dek.clone()))
            }
            (_, Some((Err(why), _))) => Err(self.failure(why)),
            _ => Err(self.failure("it has not been asked for its key ID")),
        }
    }

    /// Also before the plugin has said which one it has.
    pub(super) fn has_key_id(&self, key_id: &str) -> bool {
        self.state.lock().writing.as_ref().is_none_or(|(it, ..)| it.key_id == key_id)
    }

    /// Until the process ends, what the plugin does not decrypt under this key ID counts as damaged.
    pub(super) async fn forget(&self, key_id: &str) -> Result<(), String> {
        self.health_now().await.map_err(|why| self.failure(why))?;
        if self.has_key_id(key_id) {
            return Err(self.failure(format_args!("{key_id:?} is the key ID that it writes with")));
        }
        self.state.lock().forgotten.entry(key_id.to_owned()).or_default();
        Ok(())
    }

    /// Has the plugin decrypt the value's DEK source, unless that is known. What does not parse is left to [`Self::open`].
    pub(super) async fn fetch_dek(&self, sealed: &[u8]) -> Result<(), String> {
        let Some((encrypted, AES_GCM_KEY | HKDF_SEED, _)) = EncryptedObject::parse(sealed) else { return Ok(()) };
        // The one that is written with is held twice, and stays.
        let lifetime = |it: &Dek| if it.is_proven.load(Relaxed) { DEK_LIFETIME } else { UNHEALTHY_FOR };
        let is_fresh = |it: &Arc<Dek>| it.fetched.elapsed() < lifetime(it) || Arc::strong_count(it) > 1;
        let is_known = || {
            let state = self.state.lock();
            state.deks.get(&encrypted).is_some_and(is_fresh) || state.is_lost(&encrypted)
        };
        if is_known() {
            return Ok(());
        }
        let (began, mut failed) = (Instant::now(), self.decrypting.lock().await);
        match &*failed {
            _ if is_known() => return Ok(()),
            Some((same, why, at)) if *same == encrypted && *at >= began => return Err(why.clone()),
            _ => {}
        }
        let why = match plugin::decrypt(&self.settings, &encrypted).await {
            Ok(source) => {
                self.remember(encrypted, source, false);
                return Ok(());
            }
            Err(why) => self.failure(why),
        };
        let key_id = &encrypted.key_id;
        let is_forgotten = self.state.lock().forgotten.contains_key(key_id);
        if is_forgotten && self.health_now().await.is_ok() {
            self.state.lock().forgotten.entry(key_id.clone()).or_default().insert(encrypted);
            return Ok(());
        }
        let why = match self.last_health() {
            Some(Ok(())) if !self.has_key_id(key_id) => format!(
                "{why}. If that key is lost for good, run `stowage rewrite RESOURCE --forget-key kms:{}:{}`",
                self.settings.name,
                key_id.escape_debug()
            ),
            _ => why,
        };
        Err(failed.insert((encrypted, why, Instant::now())).1.clone())
    }

    /// Gives the text, and the key ID if a write would have the same form.
    pub(super) fn open(&self, key: &[u8], sealed: &[u8]) -> Result<(Vec<u8>, Option<Arc<String>>), Undecodable> {
        let under = |what| format!("it is encrypted by the kms provider {:?}, {what}", self.settings.name);
        let (encrypted, source_type, data) = EncryptedObject::parse(sealed)
            .ok_or_else(|| Undecodable::damaged(under("in an envelope that is damaged")))?;
        let (info, data) = match source_type {
            AES_GCM_KEY => (None, &data[..]),
            HKDF_SEED => data.split_at_checked(INFO_BYTES).map_or((None, &[][..]), |(info, data)| (Some(info), data)),
            _ => return Err(Undecodable::intact(under("with a type of key that stowage does not know"))),
        };
        let dek = self.state.lock().deks.get(&encrypted).cloned();
        let dek = dek.ok_or_else(|| match self.state.lock().is_lost(&encrypted) {
            true => Undecodable::damaged(under("under a key ID that has been given up")),
            false => Undecodable::intact(under("whose plugin has not given its key")),
        })?;
        let Some(plain) = dek.scheme(info).and_then(|scheme| scheme.open(key, data)) else {
            return Err(match dek.is_proven.load(Relaxed) {
                true => Undecodable::damaged(under("and is damaged or was moved from another key")),
                false => Undecodable::intact(under("whose plugin gives a key that does not decrypt it")),
            });
        };
        dek.is_proven.store(true, Relaxed);
        Ok((plain, info.map(|_| dek.key_id.clone())))
    }

    pub(super) fn seal(&self, key: &[u8], plain: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let (EncryptedDek { ciphertext, key_id, annotations }, dek) = self.writing()?;
        let mut data = rand::random::<[u8; INFO_BYTES]>().to_vec();
        dek.scheme(Some(&data)).expect("a derived key has 32 bytes").seal(key, plain, &rand::random(), &mut data);
        let object = EncryptedObject { data, key_id, dek_source: ciphertext, annotations, dek_source_type: HKDF_SEED };
        out.extend(object.encode_to_vec());
        Ok(())
    }
}

//! The bytes of each row. A row ends in a CRC-32 of its table key and itself, so a change to either is noticed.

use bytes::{Buf, BufMut};

pub fn seal(key: &[u8], mut body: Vec<u8>) -> Vec<u8> {
    body.put_u32(checksum(key, &body));
    body
}

/// `None` if the row or its key has changed since it was sealed.
pub fn unseal<'r>(key: &[u8], row: &'r [u8]) -> Option<&'r [u8]> {
    let (body, stored) = row.split_last_chunk()?;
    (u32::from_be_bytes(*stored) == checksum(key, body)).then_some(body)
}

fn checksum(key: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(body);
    hasher.finalize()
}

/// All that is known of one write of a key, but for the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRow {
    /// etcd's `mod_revision`, under which the value is stored.
    pub modified: i64,
    /// etcd's `create_revision`.
    pub created: i64,
    /// etcd's `version`: the writes since the creation, that one included.
    pub version: u64,
    /// In milliseconds since 1970, or 0.
    pub deadline: u64,
    value_checksum: u32,
}

impl KeyRow {
    /// The write that follows `previous`, or with none creates the key.
    pub fn new(previous: Option<Self>, modified: i64, value: &[u8], deadline: u64) -> Self {
        let (created, version) = previous.map_or((modified, 1), |it| (it.created, it.version.saturating_add(1)));
        Self { modified, created, version, deadline, value_checksum: crc32fast::hash(value) }
    }

    pub fn with_deadline(self, deadline: u64) -> Self {
        Self { deadline, ..self }
    }

    pub fn describes(&self, value: &[u8]) -> bool {
        self.value_checksum == crc32fast::hash(value)
    }

    pub fn encode(&self, key: &[u8]) -> Vec<u8> {
        let mut body = Vec::with_capacity(size_of::<Self>());
        self.put(&mut body);
        seal(key, body)
    }

    pub fn decode(key: &[u8], row: &[u8]) -> Option<Self> {
        Self::take(&mut unseal(key, row)?)
    }

    fn put(&self, body: &mut Vec<u8>) {
        body.put_i64(self.modified);
        body.put_i64(self.created);
        body.put_u64(self.version);
        body.put_u64(self.deadline);
        body.put_u32(self.value_checksum);
    }

    fn take(body: &mut &[u8]) -> Option<Self> {
        Some(Self {
            modified: body.try_get_i64().ok()?,
            created: body.try_get_i64().ok()?,
            version: body.try_get_u64().ok()?,
            deadline: body.try_get_u64().ok()?,
            value_checksum: body.try_get_u32().ok()?,
        })
    }
}

/// One change of one key.
#[derive(Clone, Copy, Debug)]
pub struct LogRow<'a> {
    pub revision: i64,
    /// In milliseconds since 1970, or 0 if it is not known.
    pub time: u64,
    /// `None` for a creation.
    pub before: Option<KeyRow>,
    /// `None` for a deletion.
    pub after: Option<KeyRow>,
    pub key: &'a [u8],
}

impl<'a> LogRow<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(size_of::<Self>() + self.key.len());
        body.put_u64(self.time);
        for state in [self.before, self.after] {
            body.put_u8(state.is_some().into());
            state.inspect(|state| state.put(&mut body));
        }
        body.put_slice(self.key);
        seal(&self.revision.to_be_bytes(), body)
    }

    pub fn decode(revision: i64, row: &'a [u8]) -> Option<Self> {
        let mut body = unseal(&revision.to_be_bytes(), row)?;
        let time = body.try_get_u64().ok()?;
        let mut state = || if body.try_get_u8().ok()? == 0 { Some(None) } else { KeyRow::take(&mut body).map(Some) };
        let (before, after) = (state()?, state()?);
        Some(Self { revision, time, before, after, key: body })
    }
}

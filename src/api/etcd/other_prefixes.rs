//! Refuses the keys of a kube-apiserver whose `--etcd-prefix` is not ours. Served as they are, they would go round every
//! placement, and no move would take them along.

use std::collections::HashSet;

use parking_lot::Mutex;
use tonic::Status;

use super::errors::{self, shown};
use crate::backend::KeyRange;
use crate::keyspace::OpenCluster;

/// Below its prefix: what every kube-apiserver needs in order to get ready, and no other program has.
const TELLING_KEYS: [&[u8]; 2] = [b"/ranges/serviceips", b"/masterleases/"];
/// How many segments of a key are tried as a prefix.
const MAX_DEPTH: usize = 3;
const MAX_REMEMBERED: usize = 1000;

#[derive(Default)]
pub struct OtherPrefixes {
    /// Those under which no installation has been found.
    unused: Mutex<HashSet<Vec<u8>>>,
}

impl OtherPrefixes {
    /// For a key outside our own prefix.
    pub async fn check(&self, default: &OpenCluster, key: &[u8]) -> Result<(), Status> {
        if let Some(end) = TELLING_KEYS.iter().find_map(|telling| memchr::memmem::find(key, telling)) {
            return Err(refusal(&key[..end], "is that of a kube-apiserver"));
        }
        let ends = memchr::memchr_iter(b'/', key).take(MAX_DEPTH + 1).filter(|_| key.starts_with(b"/"));
        for prefix in Vec::from_iter(ends.map(|end| &key[..end])) {
            if self.unused.lock().contains(prefix) {
                continue;
            }
            let under = |name: &[u8]| [prefix, b"/_stowage/", name].concat();
            for (records, why) in [
                (KeyRange::under(&under(b"placements/")), "has placements of its own"),
                (KeyRange::single(&under(b"import")), "is that of an import"),
            ] {
                match default.count(records).await {
                    Ok(page) if page.count > 0 => return Err(refusal(prefix, why)),
                    Err(error) if !error.of_backend().is_some_and(|it| it.is_denial()) => {
                        return Err(errors::of_keyspace(error));
                    }
                    _ => {}
                }
            }
            let mut unused = self.unused.lock();
            if unused.len() >= MAX_REMEMBERED {
                unused.clear();
            }
            unused.insert(prefix.to_vec());
        }
        Ok(())
    }
}

fn refusal(prefix: &[u8], why: &str) -> Status {
    let prefix = if prefix.is_empty() { b"/" } else { prefix };
    Status::failed_precondition(format!(
        "the prefix {} {why}, and is not this server's default prefix; give stowage and kube-apiserver the same \
         --etcd-prefix",
        shown(prefix)
    ))
}

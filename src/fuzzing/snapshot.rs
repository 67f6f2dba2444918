//! etcd's database file.

use std::io;

use bytes::Bytes;

use crate::backend::{KeyRange, Source, index_etcd_file, value_of_etcd_record};

impl Source for &[u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        Ok(self[offset as usize..][..length].to_vec())
    }
}

/// Each value that is indexed lies within the file, and every revision can be counted.
pub fn snapshot(data: &[u8]) {
    let Ok(index) = index_etcd_file(&data) else { return };
    for revision in [index.oldest, index.latest] {
        let found = Vec::from_iter(index.at(&KeyRange::all(), revision));
        assert_eq!(index.count(&KeyRange::all(), revision), found.len() as u64);
        for (_, version) in found {
            let record =
                data.bytes(version.offset, version.length.expect("it exists") as usize).expect("it is in the file");
            let _ = value_of_etcd_record(Bytes::from(record));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDED: &[u8] = include_bytes!("../../tests/data/etcd-member.db");

    #[test]
    fn no_change_to_a_real_file_makes_it_panic() {
        let index = index_etcd_file(&RECORDED).unwrap();
        assert_eq!((index.oldest, index.latest, index.count(&KeyRange::all(), index.latest)), (3, 44, 39));
        let mut file = RECORDED.to_vec();
        // The headers and elements of each page are in its first bytes.
        for place in (0..file.len()).filter(|place| place % 4096 < 128) {
            for flip in [0x01, 0x80] {
                file[place] ^= flip;
                snapshot(&file);
                file[place] ^= flip;
            }
        }
        (0..file.len()).step_by(1000).for_each(|length| snapshot(&file[..length]));
    }
}

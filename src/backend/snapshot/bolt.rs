//! Walks the buckets of a bbolt file, which is what etcd keeps its keys in. Nothing in the file is trusted.

use std::io;

use bytes::Buf;

const MAGIC: u32 = 0xED0C_DAED;
const VERSION: u32 = 2;
/// Of a page's header, of each of its elements, and of a bucket's header.
const HEADER: usize = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
/// Far more than the four largest values that etcd could put in one.
const MAX_PAGE_BYTES: u64 = 256 << 20;
/// Where the checksum of a meta page starts.
const META_END: usize = HEADER + 56;

/// Each text follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("is cut short, as by a copy that did not finish")]
    Truncated,
    #[error("is damaged: {0}")]
    Damaged(&'static str),
    #[error("is a bbolt file, but not one of etcd 3")]
    Foreign,
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
}

pub trait Source {
    fn size(&self) -> u64;

    /// The bytes are within the size.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    fn bytes(&self, offset: u64, length: usize) -> Result<Vec<u8>, Fault> {
        match offset.checked_add(length as u64).is_some_and(|end| end <= self.size()) {
            true => self.read(offset, length).map_err(Fault::Unreadable),
            false => Err(Fault::Truncated),
        }
    }
}

pub fn is_bolt(source: &impl Source) -> bool {
    source.bytes(HEADER as u64, 4).is_ok_and(|it| it == MAGIC.to_le_bytes())
}

/// A bucket's header and any page that is inlined after it, with its place in the file.
pub struct Bucket(Vec<u8>, u64);

pub struct Bolt<'a, S> {
    source: &'a S,
    pub page_size: u64,
    pages: u64,
    root: u64,
}

/// Is given a key, its value, and where in the file that starts.
type Visit<'v> = &'v mut dyn FnMut(&[u8], &[u8], u64) -> Result<(), Fault>;

impl<'a, S: Source> Bolt<'a, S> {
    pub fn open(source: &'a S) -> Result<Self, Fault> {
        let first = source.bytes(0, META_END + 8)?;
        let page_size = u64::from((&first[HEADER + 8..]).get_u32_le());
        let no_meta = || Fault::Damaged("its meta pages fail their checksums");
        if !page_size.is_power_of_two() || !(512..=1 << 20).contains(&page_size) {
            return Err(no_meta());
        }
        let second = source.bytes(page_size, first.len())?;
        let (_, root, pages) = [first, second].iter().filter_map(|it| meta(it, page_size)).max().ok_or_else(no_meta)?;
        match pages.checked_mul(page_size).is_some_and(|size| size <= source.size()) {
            true => Ok(Self { source, page_size, pages, root }),
            false => Err(Fault::Truncated),
        }
    }

    pub fn bucket(&self, name: &[u8]) -> Result<Bucket, Fault> {
        let mut found = None;
        self.walk_from(self.root, &mut |key, value, offset| {
            found = found.take().or((key == name).then(|| Bucket(value.to_vec(), offset)));
            Ok(())
        })?;
        found.ok_or(Fault::Foreign)
    }

    /// In the order of the keys.
    pub fn walk(&self, Bucket(bytes, offset): &Bucket, visit: Visit) -> Result<(), Fault> {
        let (mut header, inlined) = bytes.split_at_checked(HEADER).ok_or(Fault::Damaged("a bucket has no header"))?;
        match header.get_u64_le() {
            0 => elements(inlined, offset + HEADER as u64, visit).map(drop),
            root => self.walk_from(root, visit),
        }
    }

    fn walk_from(&self, root: u64, visit: Visit) -> Result<(), Fault> {
        // A tree has each page once, so one that takes more runs in a circle.
        let (mut pending, mut unread) = (vec![root], self.pages);
        while let Some(number) = pending.pop() {
            let astray = || Fault::Damaged("a page leads to one that it cannot have");
            let offset = Some(number).filter(|it| (2..self.pages).contains(it)).ok_or_else(astray)? * self.page_size;
            let mut page = self.source.bytes(offset, self.page_size as usize)?;
            let length = 1 + u64::from((&page[12..]).get_u32_le());
            unread = unread.checked_sub(length).filter(|_| (&page[..]).get_u64_le() == number).ok_or_else(astray)?;
            if number + length > self.pages || length * self.page_size > MAX_PAGE_BYTES {
                return Err(astray());
            }
            if length > 1 {
                page = self.source.bytes(offset, (length * self.page_size) as usize)?;
            }
            pending.extend(elements(&page, offset, visit)?.into_iter().rev());
            if pending.len() as u64 > unread {
                return Err(astray());
            }
        }
        Ok(())
    }
}

/// Its transaction, its root page and the number of pages, if it is intact.
fn meta(page: &[u8], page_size: u64) -> Option<(u64, u64, u64)> {
    let (mut fields, mut checksum) = (&page[HEADER..META_END], &page[META_END..]);
    let fnv = fields
        .iter()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
    let [magic, version, own_page_size, _flags] = [(); 4].map(|()| fields.get_u32_le());
    let [root, _sequence, _freelist, pages, transaction] = [(); 5].map(|()| fields.get_u64_le());
    let is_intact =
        fnv == checksum.get_u64_le() && (magic, version, u64::from(own_page_size)) == (MAGIC, VERSION, page_size);
    is_intact.then_some((transaction, root, pages))
}

/// Visits those of a leaf, and gives the children of a branch.
fn elements(page: &[u8], offset: u64, visit: Visit) -> Result<Vec<u64>, Fault> {
    let overrun = || Fault::Damaged("a page has more than fits it");
    let mut header = page.get(8..HEADER).ok_or_else(overrun)?;
    let (kind, count) = (header.get_u16_le(), usize::from(header.get_u16_le()));
    let (mut children, mut free) = (Vec::new(), HEADER * (count + 1));
    let table = page.get(HEADER..free).ok_or_else(overrun)?;
    if kind != LEAF && (kind != BRANCH || count == 0) {
        return Err(Fault::Damaged("a page is neither a leaf nor a branch"));
    }
    for (index, mut element) in table.chunks(HEADER).enumerate() {
        if kind == BRANCH {
            children.push((&element[8..]).get_u64_le());
            continue;
        }
        let [_flags, position, key_size, value_size] = [(); 4].map(|()| element.get_u32_le() as usize);
        let key = Some(HEADER * (index + 1) + position).filter(|start| *start >= free).ok_or_else(overrun)?;
        let value = key + key_size;
        free = value + value_size;
        let bytes = page.get(key..free).ok_or_else(overrun)?;
        visit(&bytes[..key_size], &bytes[key_size..], offset + value as u64)?;
    }
    Ok(children)
}

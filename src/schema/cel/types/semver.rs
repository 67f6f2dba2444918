//! A semantic version, and its precedence.

use std::cmp::Ordering;

use crate::schema::cel::budget::Result;

/// Build metadata plays no part in comparisons, and is not kept.
pub struct Semver {
    pub numbers: [u64; 3],
    prerelease: String,
}

fn is_numeric(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| is_numeric(text) && (text == "0" || !text.starts_with('0')))
}

impl Semver {
    pub fn parse(text: &str) -> Option<Self> {
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
        let is_label = |word: &str| is_word(word) && (!is_numeric(word) || number(word).is_some());
        let (text, build) = text.split_once('+').map_or((text, None), |(text, build)| (text, Some(build)));
        let (text, labels) = text.split_once('-').map_or((text, None), |(text, labels)| (text, Some(labels)));
        let mut parts = text.splitn(3, '.').map(number);
        let numbers = [parts.next()??, parts.next()??, parts.next()??];
        let is_valid = build.is_none_or(|build| build.split('.').all(is_word))
            && labels.is_none_or(|labels| labels.split('.').all(is_label));
        is_valid.then(|| Self { numbers, prerelease: labels.unwrap_or_default().to_owned() })
    }

    pub fn bytes(&self) -> usize {
        self.prerelease.len()
    }

    pub fn precedence(&self, other: &Self) -> Ordering {
        let release = |version: &Self| (version.numbers, version.prerelease.is_empty());
        release(self).cmp(&release(other)).then_with(|| self.labels().cmp(other.labels()))
    }

    /// `Ok` sorts before `Err`, as numbers do before words.
    fn labels(&self) -> impl Iterator<Item = Result<u64, &str>> {
        self.prerelease.split('.').map(|label| number(label).ok_or(label))
    }
}

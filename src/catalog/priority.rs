//! Kubernetes' order of versions: stable, beta, alpha, each from the highest number down; then the rest by name.

use std::cmp::{Ordering, Reverse};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stability {
    Alpha,
    Beta,
    Stable,
}

/// The preferred version is the lesser.
pub fn compare(a: &str, b: &str) -> Ordering {
    (Reverse(rank(a)), a).cmp(&(Reverse(rank(b)), b))
}

fn rank(version: &str) -> Option<(Stability, u64, u64)> {
    let numbers = version.strip_prefix('v')?;
    for (word, stability) in [("alpha", Stability::Alpha), ("beta", Stability::Beta)] {
        if let Some((major, minor)) = numbers.split_once(word) {
            return Some((stability, major.parse().ok()?, minor.parse().ok()?));
        }
    }
    Some((Stability::Stable, numbers.parse().ok()?, 0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_sort_by_stability_then_number_then_name() {
        let expected = ["v12", "v3", "v4beta1", "v1beta10", "v1beta2", "v9alpha1", "edge", "v1beta", "v1x"];
        let mut versions = expected;
        versions.sort_unstable();
        versions.sort_by(|a, b| super::compare(a, b));
        assert_eq!(versions, expected);
    }
}

//! What a member's version says about its watches and reads. A version that cannot be read is trusted with nothing.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32, u32);

impl Version {
    pub fn parse(text: &str) -> Self {
        let mut parts = text.split(['.', '-', '+']).map(str::parse);
        match (parts.next(), parts.next(), parts.next()) {
            (Some(Ok(major)), Some(Ok(minor)), Some(Ok(patch))) => Self(major, minor, patch),
            _ => Self::default(),
        }
    }

    /// Older releases answer a progress request ahead of that revision's events, or never.
    pub fn reports_progress(self) -> bool {
        self.has_fix(31, 13)
    }

    /// Older releases can miss a deletion when a watch starts at the compacted revision.
    pub fn keeps_every_event(self) -> bool {
        self.has_fix(36, 18)
    }

    /// Older releases can answer a linearizable read with stale data after a member has paused: etcd's issue 20418.
    pub fn is_advised(self) -> bool {
        self.has_fix(42, 28) && !(Self(3, 6, 0)..Self(3, 6, 9)).contains(&self)
    }

    fn has_fix(self, patch_of_3_4: u32, patch_of_3_5: u32) -> bool {
        (Self(3, 4, patch_of_3_4)..Self(3, 5, 0)).contains(&self) || self >= Self(3, 5, patch_of_3_5)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_advised_from_its_fix_of_stale_reads() {
        for (last_faulty, fixed) in [("3.4.41", "3.4.42"), ("3.5.27", "3.5.28"), ("3.6.8", "3.6.9"), ("3.6.0", "3.7.0")]
        {
            assert!(!Version::parse(last_faulty).is_advised() && Version::parse(fixed).is_advised(), "{fixed}");
        }
    }

    #[test]
    fn only_fixed_releases_are_trusted() {
        for (text, progress, events) in [
            ("3.3.40", false, false),
            ("3.4.30", false, false),
            ("3.4.31", true, false),
            ("3.4.36", true, true),
            ("3.5.12", false, false),
            ("3.5.17", true, false),
            ("3.5.18", true, true),
            ("3.7.0-alpha.0", true, true),
            ("unknown", false, false),
        ] {
            let version = Version::parse(text);
            assert_eq!((version.reports_progress(), version.keeps_every_event()), (progress, events), "{text}");
        }
    }
}

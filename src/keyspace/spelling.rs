//! How kube-apiserver spells a resource's directory, and what such a directory is called before the catalog knows it.

/// The longest name of a CRD.
const MAX_NAME: usize = 253;
/// kube-apiserver's probe, which must not depend on a placement.
const HEALTH: &[u8] = b"health";

/// The resource prefix in a key that has lost its prefix and the slash after that. It has two segments if the first is
/// a group or `services`, and otherwise one. `None` if no resource could be named after it.
pub fn resource_prefix(key: &[u8]) -> Option<&str> {
    let mut segments = key.split(|&byte| byte == b'/');
    let first = segments.next().filter(|it| key != HEALTH && it.split(|&byte| byte == b'.').all(is_label))?;
    let end = match first.contains(&b'.') || first == b"services" {
        true => first.len() + 1 + segments.next().filter(|it| is_label(it))?.len(),
        false => first.len(),
    };
    str::from_utf8(&key[..end]).ok().filter(|it| it.len() <= MAX_NAME)
}

fn is_label(text: &[u8]) -> bool {
    text.first().is_some_and(u8::is_ascii_alphanumeric)
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
}

/// For a custom resource this is the name of its CRD. The directory of a built-in one does not tell its group.
pub fn name_of(resource_prefix: &str) -> String {
    match resource_prefix.split_once('/') {
        Some((group, plural)) => format!("{plural}.{group}"),
        None => resource_prefix.to_owned(),
    }
}

/// The inverse of [`name_of`].
pub fn resource_prefix_of(name: &str) -> Option<String> {
    let directory = name.split_once('.').map_or_else(|| name.to_owned(), |(plural, group)| format!("{group}/{plural}"));
    (resource_prefix(format!("{directory}/").as_bytes()).map(name_of)? == name).then_some(directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_names_its_resource() {
        for (key, expected) in [
            (&b"pods/default/a"[..], Some("pods")),
            (b"pods", Some("pods")),
            (b"pods/\xff", Some("pods")),
            (b"masterleases/10.0.0.1", Some("masterleases")),
            (b"services/specs/default/a", Some("specs.services")),
            (b"example.com/widgets", Some("widgets.example.com")),
            (b"example.com/widgets/default/a.b", Some("widgets.example.com")),
            (b"health/a", Some("health")),
            (b"health", None),
            (b"", None),
            (b"/pods", None),
            (b"services", None),
            (b"example.com/", None),
            (b"example.com/a.b/c", None),
            (b"../a/b", None),
            (b"_stowage/placements/pods", None),
            (b"\xff/a", None),
        ] {
            let (found, shown) = (resource_prefix(key), String::from_utf8_lossy(key));
            assert_eq!(found.map(name_of).as_deref(), expected, "{shown}");
            assert_eq!(expected.and_then(resource_prefix_of).as_deref(), found, "{shown}");
        }
    }

    #[test]
    fn not_every_name_is_that_of_a_directory() {
        for name in ["", "deployments.apps", "services", "a/b", "a.b.c/d", ".example.com", &"a".repeat(254)] {
            assert_eq!(resource_prefix_of(name), None, "{name}");
        }
    }
}

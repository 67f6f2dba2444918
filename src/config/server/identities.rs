//! Who a caller is, and the patterns by which documents name callers.

/// The names that a caller has proven, each as a document spells it. An anonymous caller has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity(Vec<String>);

const SPIFFE: &str = "spiffe://";
const ANONYMOUS: &str = "anonymous";

impl Identity {
    /// Anonymous unless exactly one of the URIs is a SPIFFE ID, as that standard demands. `None` if none is.
    pub fn of_uris<'u>(uris: impl Iterator<Item = &'u str>) -> Option<Self> {
        let mut ids = uris.filter(|uri| uri.starts_with(SPIFFE));
        let first = ids.next()?;
        Some(if ids.next().is_none() && is_spiffe_id(first) { Self(vec![first.to_owned()]) } else { Self::default() })
    }

    pub fn of_names<'n>(names: impl Iterator<Item = &'n str>) -> Self {
        Self(names.filter(|name| !name.is_empty()).map(|name| format!("name:{name}")).collect())
    }

    /// As a front proxy names them.
    pub fn of_user<'g>(name: &str, groups: impl Iterator<Item = &'g str>) -> Self {
        Self([format!("user:{name}")].into_iter().chain(groups.map(|group| format!("group:{group}"))).collect())
    }

    pub fn of_uid(uid: u32) -> Self {
        Self(vec![format!("uid:{uid}")])
    }

    pub fn of_linkerd(name: &str) -> Self {
        Self(vec![format!("linkerd:{name}")])
    }

    pub fn is_anonymous(&self) -> bool {
        self.0.is_empty()
    }

    /// For messages and logs.
    pub fn name(&self) -> &str {
        self.0.first().map_or(ANONYMOUS, String::as_str)
    }
}

/// With no dot segment and no escape, so that what starts with a path lies below it.
fn is_spiffe_id(text: &str) -> bool {
    let is_segment = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
    };
    text.strip_prefix(SPIFFE).is_some_and(|rest| rest.split('/').all(is_segment))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IdentityPattern {
    Anonymous,
    Authenticated,
    Exact(String),
    /// The start of a SPIFFE ID, up to and with a slash.
    Below(String),
}

impl IdentityPattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| !name.is_empty() && !name.contains('*');
        match text.split_once(':') {
            None if text == ANONYMOUS => Ok(Self::Anonymous),
            None if text == "*" => Ok(Self::Authenticated),
            Some(("name" | "linkerd" | "user" | "group", name)) if is_name(name) => Ok(Self::Exact(text.to_owned())),
            Some(("uid", uid)) if uid.parse::<u32>().is_ok_and(|it| it.to_string() == uid) => {
                Ok(Self::Exact(text.to_owned()))
            }
            _ if is_spiffe_id(text) => Ok(Self::Exact(text.to_owned())),
            _ if text.strip_suffix("/*").is_some_and(is_spiffe_id) => Ok(Self::Below(text.replace('*', ""))),
            _ => Err(format!(
                "{text:?} is not an identity; write spiffe://DOMAIN/PATH, which may end in /*, name:NAME, uid:NUMBER, \
                 linkerd:NAME, user:NAME, group:NAME, \"*\" or anonymous"
            )),
        }
    }

    pub fn matches(&self, identity: &Identity) -> bool {
        match self {
            Self::Anonymous => identity.is_anonymous(),
            Self::Authenticated => !identity.is_anonymous(),
            Self::Exact(name) => identity.0.contains(name),
            Self::Below(start) => identity.0.iter().any(|name| name.starts_with(start)),
        }
    }
}

//! A URL, cut up as Go does: nothing is normalised but the scheme's case.

#[derive(PartialEq)]
pub struct Url {
    pub scheme: String,
    user: String,
    pub host: String,
    path: String,
    pub query: String,
    fragment: String,
}

impl Url {
    pub fn split(text: &str) -> Self {
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (scheme, rest) = text.split_once(':').filter(|_| !text.starts_with('/')).unwrap_or(("", text));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !scheme.is_empty() || !rest.starts_with('/') => {
                rest.split_at(rest.find('/').unwrap_or(rest.len()))
            }
            _ => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        Self {
            scheme: scheme.to_ascii_lowercase(),
            user: user.into(),
            host: unescape_text(host).unwrap_or_default(),
            path: path.into(),
            query: query.into(),
            fragment: fragment.into(),
        }
    }

    pub fn bytes(&self) -> usize {
        [&self.scheme, &self.user, &self.host, &self.path, &self.query, &self.fragment].map(String::len).iter().sum()
    }

    pub fn name_and_port(&self) -> (&str, &str) {
        let split = self.host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
        let (name, port) = split.unwrap_or((&self.host, ""));
        (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
    }

    /// A path that is well escaped already is kept as it is.
    pub fn escaped_path(&self) -> String {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~$&+,/:;=@".contains(&byte);
        if !self.scheme.is_empty() && !self.path.starts_with('/') {
            return String::new();
        }
        if self.path.bytes().all(|byte| is_plain(byte) || b"!'()*[]%".contains(&byte)) {
            return self.path.clone();
        }
        let escape = |byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") };
        unescape(&self.path).unwrap_or_default().into_iter().map(escape).collect()
    }
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).filter(|_| !part.starts_with('+'))?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

pub fn unescape_text(text: &str) -> Option<String> {
    unescape(text).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

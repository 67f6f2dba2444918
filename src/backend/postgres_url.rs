//! The URL of a PostgreSQL database. No error quotes one, since it may hold a password.

use std::fmt;
use std::net::IpAddr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const FORM: &str = "must be of the form postgres://USER@HOST:PORT/DATABASE";
const NO_PASSWORD: &str = "must not hold a password; put that in a file, and name the file in passwordFile";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PostgresUrl {
    pub user: String,
    /// An IPv6 address is in brackets.
    host: String,
    pub port: u16,
    pub database: String,
    pub has_tls: bool,
}

impl PostgresUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let rest = ["postgres://", "postgresql://"].iter().find_map(|scheme| text.strip_prefix(scheme)).ok_or(FORM)?;
        // By the last `@`, since a password that is not escaped may have any character.
        let (user, rest) = rest.rsplit_once('@').ok_or(if rest.contains("password") { NO_PASSWORD } else { FORM })?;
        if percent_decode_str(user).any(|byte| byte == b':') || text.contains("password=") {
            return Err(NO_PASSWORD.into());
        }
        let uri: http::Uri = format!("postgres://{rest}").parse().map_err(|_| FORM)?;
        let authority = uri.authority().filter(|it| !it.host().is_empty() && !it.host().contains(',')).ok_or(FORM)?;
        let port = match &authority.as_str()[authority.host().len()..] {
            "" => 5432,
            _ => authority.port_u16().filter(|port| *port != 0).ok_or(FORM)?,
        };
        let decode = |part: &str| match percent_decode_str(part).decode_utf8() {
            Ok(name) if !name.is_empty() && !part.contains(['/', '?']) => Ok(name.into_owned()),
            _ => Err(FORM),
        };
        let (user, database) = (decode(user)?, decode(uri.path().strip_prefix('/').unwrap_or_default())?);
        let mut url = Self { user, host: authority.host().to_ascii_lowercase(), port, database, has_tls: true };
        url.has_tls = url.host != "localhost" && !url.host().parse().is_ok_and(|it: IpAddr| it.is_loopback());
        for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            url.has_tls = match (&*name, &*value) {
                ("sslmode", "disable") => false,
                ("sslmode", "verify-full" | "verify-ca" | "require") => true,
                ("sslmode", _) => return Err("its sslmode must be verify-full or disable".into()),
                _ => return Err("takes no parameter but sslmode; certificates go under tls".into()),
            };
        }
        Ok(url)
    }

    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Which database it is, whoever logs in and however.
    pub fn endpoint(&self) -> String {
        format!("postgres://{}:{}/{}", self.host, self.port, escape(&self.database))
    }
}

fn escape(name: &str) -> impl fmt::Display {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(name, ESCAPED)
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (user, database) = (escape(&self.user), escape(&self.database));
        let mode = if self.has_tls { "verify-full" } else { "disable" };
        write!(f, "postgres://{user}@{}:{}/{database}?sslmode={mode}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_tls_unless_it_says_otherwise_or_is_of_loopback() {
        for (given, whole) in [
            ("postgres://a@DB/b", "postgres://a@db:5432/b?sslmode=verify-full"),
            (" postgresql://a@db:1/b?sslmode=require\n", "postgres://a@db:1/b?sslmode=verify-full"),
            ("postgres://a@db/b?sslmode=disable", "postgres://a@db:5432/b?sslmode=disable"),
            ("postgres://a@x@localhost/my%20b", "postgres://a%40x@localhost:5432/my%20b?sslmode=disable"),
            ("postgres://a@[::1]:2/b", "postgres://a@[::1]:2/b?sslmode=disable"),
        ] {
            let url = PostgresUrl::parse(given).unwrap();
            assert_eq!((url.to_string().as_str(), PostgresUrl::parse(whole)), (whole, Ok(url.clone())));
        }
    }

    #[test]
    fn a_bad_url_is_refused_and_never_quoted() {
        for (given, why) in [
            ("postgres://a:secret@db/b", NO_PASSWORD),
            ("postgres://a:se/cr?et@x@db/b", NO_PASSWORD),
            ("postgres://a%3Asecret@db/b", NO_PASSWORD),
            ("postgres://a@db/b?password=secret", NO_PASSWORD),
            ("postgres://a@db/b?password=secret@db/b", NO_PASSWORD),
            ("postgres://db/b?user=a&password=secret", NO_PASSWORD),
            ("host=db password=secret", FORM),
            ("postgres://a@db", FORM),
            ("postgres://db/b", FORM),
            ("postgres://a@db:secret/b", FORM),
            ("postgres://a@db:99999/b", FORM),
            ("postgres://a@one,two/b", FORM),
            ("postgres://a@db/b?sslmode=prefer", "verify-full or disable"),
            ("postgres://a@db/b?secret", "no parameter but"),
        ] {
            let error = PostgresUrl::parse(given).unwrap_err();
            assert!(error.contains(why) && !error.contains("secret"), "{given}: {error}");
        }
    }
}

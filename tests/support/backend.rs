//! Runs one test on every backend.

use super::{Etcd, Postgres, Server, Setup};

/// Makes three tests of each `async fn(&Backend)`: `NAME::embedded`, `NAME::etcd` and `NAME::postgres`.
///
/// Start with `ignore = "needs ...";` if all need another program.
#[macro_export]
macro_rules! on_every_backend {
    (@each $test:ident, $etcd_needs:literal $(, $embedded_needs:literal)?) => {
        mod $test {
            use $crate::support::{Backend, Etcd, Postgres};

            #[tokio::test]
            $(#[ignore = $embedded_needs])?
            async fn embedded() {
                super::$test(&Backend::Embedded).await;
            }

            #[tokio::test]
            #[ignore = $etcd_needs]
            async fn etcd() {
                super::$test(&Backend::Etcd(Etcd::start())).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$test(&Backend::Postgres(Postgres::start())).await;
            }
        }
    };
    (ignore = $needs:literal; $($test:ident),+ $(,)?) => {
        $($crate::on_every_backend!(@each $test, $needs, $needs);)+
    };
    ($($test:ident),+ $(,)?) => {
        $($crate::on_every_backend!(@each $test, "needs etcd");)+
    };
}

pub enum Backend {
    Embedded,
    Etcd(Etcd),
    Postgres(Postgres),
}

impl Backend {
    /// A server of the test kinds, on this backend.
    pub fn serve(&self) -> Server {
        self.serve_with("")
    }

    /// `rules` are further fields of the StorageConfiguration, such as `overrides: [...]`.
    pub fn serve_with(&self, rules: &str) -> Server {
        self.setup(rules).test_kinds().start()
    }

    /// One cluster, `main`, and no resources yet.
    pub fn setup(&self, rules: &str) -> Setup {
        Setup::default().config(&storage_configuration(&[self.cluster("main")], rules))
    }

    /// An entry for [`storage_configuration`]'s `clusters`. A file is in the server's own data directory.
    pub fn cluster(&self, name: &str) -> String {
        match self {
            Self::Embedded => format!("{{name: {name}, embedded: {{}}}}"),
            Self::Etcd(etcd) => etcd_cluster(name, etcd),
            Self::Postgres(postgres) => postgres_cluster(name, postgres),
        }
    }
}

/// An entry for [`storage_configuration`]'s `clusters`.
pub fn etcd_cluster(name: &str, etcd: &Etcd) -> String {
    format!("{{name: {name}, etcd: {{servers: {:?}}}}}", etcd.urls())
}

pub fn postgres_cluster(name: &str, postgres: &Postgres) -> String {
    format!("{{name: {name}, postgres: {{url: {:?}}}}}", postgres.url())
}

pub fn storage_configuration(clusters: &[String], rules: &str) -> String {
    let clusters = clusters.join(", ");
    format!("apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration\nclusters: [{clusters}]\n{rules}\n")
}

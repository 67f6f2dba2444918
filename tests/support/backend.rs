//! Runs one test on both backends.

use super::{Etcd, Server, Setup};

/// Makes two tests of each `async fn(&Backend)`: `NAME::embedded` and `NAME::etcd`.
///
/// Start with `ignore = "needs ...";` if both need another program.
#[macro_export]
macro_rules! on_both_backends {
    (@each $test:ident, $etcd_needs:literal $(, $embedded_needs:literal)?) => {
        mod $test {
            use $crate::support::{Backend, Etcd};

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
        }
    };
    (ignore = $needs:literal; $($test:ident),+ $(,)?) => {
        $($crate::on_both_backends!(@each $test, $needs, $needs);)+
    };
    ($($test:ident),+ $(,)?) => {
        $($crate::on_both_backends!(@each $test, "needs etcd");)+
    };
}

pub enum Backend {
    Embedded,
    Etcd(Etcd),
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
        let cluster = match self {
            Self::Embedded => "{name: main, embedded: {}}".to_owned(),
            Self::Etcd(etcd) => etcd_cluster("main", etcd),
        };
        Setup::default().config(&storage_configuration(&[cluster], rules))
    }
}

/// An entry for [`storage_configuration`]'s `clusters`.
pub fn etcd_cluster(name: &str, etcd: &Etcd) -> String {
    format!("{{name: {name}, etcd: {{servers: {:?}}}}}", etcd.urls())
}

pub fn storage_configuration(clusters: &[String], rules: &str) -> String {
    let clusters = clusters.join(", ");
    format!("apiVersion: storage.stowage.dev/v1\nkind: StorageConfiguration\nclusters: [{clusters}]\n{rules}\n")
}

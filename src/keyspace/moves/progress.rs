//! kube-apiserver asks for etcd's version only when it starts, and so goes on trusting progress after a move.

use crate::backend::EtcdVersion;
use crate::keyspace::location::OpenLocation;
use crate::keyspace::placement::Resolver;

/// A warning, if a kube-apiserver may come through us and the target's progress cannot be trusted.
pub async fn check_progress(resolver: &Resolver, target: &OpenLocation) -> Option<String> {
    let (all, cluster) = (&resolver.shared.pool.kube_apiservers, &target.cluster);
    cluster.etcd()?;
    if !all.is_admitting() {
        all.sign(&resolver.table.default, b"").await.ok()??;
    }
    let mut versions = cluster.backend.health().await.into_iter().flat_map(|it| it.state);
    let version = versions.find(|it| !EtcdVersion::parse(it).reports_progress())?;
    Some(format!(
        "cluster {} runs etcd {version}, whose progress notifications cannot be trusted. A kube-apiserver that started \
         before it was declared will wait for them, so that its lists are slow and its streaming lists fail: upgrade to \
         3.4.31, 3.5.13 or later, or restart every kube-apiserver",
        cluster.settings.name
    ))
}

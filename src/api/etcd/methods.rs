//! Every method of etcd's API. All need the one verb `etcd`, since whoever may use one of them can reach everything.

use std::sync::LazyLock;

use crate::config::server::Verb;
use crate::server::{Api, Method};

const PACKAGE: &str = "/etcdserverpb.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rpc {
    Range,
    RangeStream,
    Put,
    DeleteRange,
    Txn,
    Compact,
    Watch,
    LeaseGrant,
    Status,
    /// With the reason.
    Unserved(&'static str),
}

const LEASES: Rpc = Rpc::Unserved("a lease is only a TTL here, so it cannot be renewed, revoked or looked up");
const MEMBERS: Rpc = Rpc::Unserved("its replicas are not members of a cluster; ask the etcd behind it");
const UPKEEP: Rpc = Rpc::Unserved("ask the etcd behind it, or for the embedded file see `stowage backup`");
const AUTH: Rpc = Rpc::Unserved("it knows callers by their certificates, and their rights by its AuthorizationPolicy");

/// Those that are not served are here too, so that a caller with the verb learns why.
const METHODS: &[(&str, Rpc)] = &[
    ("KV/Txn", Rpc::Txn),
    ("KV/Range", Rpc::Range),
    ("KV/RangeStream", Rpc::RangeStream),
    ("KV/Put", Rpc::Put),
    ("KV/DeleteRange", Rpc::DeleteRange),
    ("KV/Compact", Rpc::Compact),
    ("Watch/Watch", Rpc::Watch),
    ("Lease/LeaseGrant", Rpc::LeaseGrant),
    ("Lease/LeaseRevoke", LEASES),
    ("Lease/LeaseKeepAlive", LEASES),
    ("Lease/LeaseTimeToLive", LEASES),
    ("Lease/LeaseLeases", LEASES),
    ("Maintenance/Status", Rpc::Status),
    ("Maintenance/Alarm", UPKEEP),
    ("Maintenance/Defragment", UPKEEP),
    ("Maintenance/Hash", UPKEEP),
    ("Maintenance/HashKV", UPKEEP),
    ("Maintenance/Snapshot", UPKEEP),
    ("Maintenance/MoveLeader", MEMBERS),
    ("Maintenance/Downgrade", MEMBERS),
    ("Cluster/MemberAdd", MEMBERS),
    ("Cluster/MemberRemove", MEMBERS),
    ("Cluster/MemberUpdate", MEMBERS),
    ("Cluster/MemberList", MEMBERS),
    ("Cluster/MemberPromote", MEMBERS),
    ("Auth/AuthEnable", AUTH),
    ("Auth/AuthDisable", AUTH),
    ("Auth/AuthStatus", AUTH),
    ("Auth/Authenticate", AUTH),
    ("Auth/UserAdd", AUTH),
    ("Auth/UserGet", AUTH),
    ("Auth/UserList", AUTH),
    ("Auth/UserDelete", AUTH),
    ("Auth/UserChangePassword", AUTH),
    ("Auth/UserGrantRole", AUTH),
    ("Auth/UserRevokeRole", AUTH),
    ("Auth/RoleAdd", AUTH),
    ("Auth/RoleGet", AUTH),
    ("Auth/RoleList", AUTH),
    ("Auth/RoleDelete", AUTH),
    ("Auth/RoleGrantPermission", AUTH),
    ("Auth/RoleRevokePermission", AUTH),
];

impl Rpc {
    pub fn at(path: &str) -> Self {
        let found = path.strip_prefix(PACKAGE).and_then(|name| METHODS.iter().find(|(known, _)| *known == name));
        found.map_or(Self::Unserved("this listener has only etcd's API, and --listen has stowage's own"), |it| it.1)
    }
}

pub static API: LazyLock<Api> = LazyLock::new(|| {
    let method = |&(name, rpc): &(&'static str, Rpc)| {
        let method = Method {
            name,
            verb: Verb::Etcd,
            metric_verb: match rpc {
                Rpc::Range | Rpc::RangeStream => "etcd-range",
                Rpc::Put | Rpc::DeleteRange | Rpc::Txn => "etcd-write",
                Rpc::Watch => "etcd-watch",
                Rpc::Compact | Rpc::LeaseGrant | Rpc::Status | Rpc::Unserved(_) => "etcd-other",
            },
            is_audited: matches!(rpc, Rpc::Put | Rpc::DeleteRange | Rpc::Txn | Rpc::Compact),
            is_stream: matches!(rpc, Rpc::RangeStream | Rpc::Watch),
            is_conversation: rpc == Rpc::Watch,
            is_endless: rpc == Rpc::Watch,
            layout: None,
            decode_name: None,
        };
        (format!("{PACKAGE}{name}"), method)
    };
    Api::new(&[], METHODS.iter().map(method))
});
